// Sirocco's C++20 interface. It is all inline code over the C interface, so no
// C++ type or exception crosses into the library.
#pragma once

#include "sirocco/cpp/array.h"
#include "sirocco/cpp/error.h"
#include "sirocco/cpp/files.h"
#include "sirocco/cpp/function.h"
#include "sirocco/cpp/profile.h"
#include "sirocco/cpp/runtime.h"
#include "sirocco/cpp/tensor.h"
#include "sirocco/cpp/tracer.h"
