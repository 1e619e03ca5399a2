"""What capture knows of native types and callables. Whatever is not listed here is refused.

A pure callable reads and writes nothing but what its arguments show, so a guard on those covers
it. Torch's ops count as pure because the tape sees them. The native observer reads this module.
"""

import _abc  # type: ignore[import-not-found]
import collections
import contextvars
import enum
import functools
import inspect
import os
import re
import sys
import threading
import types
import warnings
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from sirocco import _native
from sirocco._native import Kind, Role, Treatment
from sirocco.capturing import torch_purity


class Probe:
    """Shows the native module what a class that Python code defines looks like."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Attributes.

_OPERATORS = _names("add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor")
# What the interpreter, the pure callables and torch look up by themselves.
IMPLICIT_NAMES = frozenset(
    [f"__{side}{name}__" for name in _OPERATORS for side in ("", "r", "i")]
    + [
        f"__{name}__"
        for name in _names(
            """abs array array_function array_interface array_ufunc bool bytes call ceil class
            class_getitem complex contains del delattr delete delitem dir enter eq exit float floor
            format fspath ge get getattr getattribute getitem getnewargs getnewargs_ex getstate gt
            hash index init instancecheck int invert iter le len length_hint lt missing ne neg new
            next pos reduce reduce_ex repr reversed round set setattr setitem signature str
            subclasscheck torch_dispatch torch_function trunc wrapped"""
        )
    ]
    + ["forward", "keys", "setup_context"]
)
# A call can make instances of these without naming them.
RESULT_CLASSES = (torch.Tensor,)

_INTROSPECTION = _names("__dict__ __globals__ __closure__ __builtins__ gi_frame tb_frame")
SPECIAL_READS = _INTROSPECTION | torch_purity.HIDDEN_READS
SPECIAL_STORES = _names("__class__ __bases__") | torch_purity.HIDDEN_STORES


def judge_special(name: str, receiver: object, stores: bool) -> str | None:
    """Why this use of a special attribute is refused. `receiver` is None if it is not known."""
    if name in torch_purity.HIDDEN_STORES | torch_purity.HIDDEN_READS:
        if receiver is not None and not isinstance(receiver, torch.Tensor):
            return None
        owner = "what may be a tensor" if receiver is None else "a tensor"
        return f"it {'sets' if stores else 'reads'} .{name} of {owner}"
    return f"it {'sets' if stores else 'reads'} .{name} in a way that cannot be followed"


def imported_modules(
    name: str, level: int, names: Sequence[str] | None, scope: dict[str, Any]
) -> list[str]:
    """The keys of sys.modules that an import statement gives its result from."""
    if level:
        package = (scope.get("__package__") or "").rsplit(".", level - 1)[0]
        name = f"{package}.{name}" if name else package
    return [name] if names else [name, name.partition(".")[0]]


# Types.

_CACHE: type = type(functools.cache(len))
_KINDS: dict[type, Kind] = {
    object: Kind.PLAIN,
    types.CellType: Kind.PLAIN,
    functools.partial: Kind.PLAIN,
    types.SimpleNamespace: Kind.NAMESPACE,
    dict: Kind.DICT,
    collections.defaultdict: Kind.DICT,
    collections.OrderedDict: Kind.ORDERED_DICT,
    list: Kind.LIST,
    set: Kind.SET,
    frozenset: Kind.FROZEN_SET,
    types.FunctionType: Kind.FUNCTION,
    threading.local: Kind.THREAD_LOCAL,
    weakref.ref: Kind.WEAK_REFERENCE,
    types.ModuleType: Kind.MODULE,
    contextvars.ContextVar: Kind.CONTEXT_VARIABLE,
    _CACHE: Kind.CACHE,
    **dict.fromkeys((types.MethodType, property, staticmethod, classmethod, slice), Kind.WRAPPER),
    **dict.fromkeys(
        (types.MappingProxyType, type({}.keys()), type({}.values()), type({}.items())), Kind.VIEW
    ),
    **dict.fromkeys((complex, range, torch.device), Kind.VALUE),
}
_SCALARS = (int, float, str, bytes)
_FIXED = _names(
    """builtins.ellipsis builtins.NotImplementedType builtins.code builtins.method_descriptor
    builtins.classmethod_descriptor builtins.wrapper_descriptor builtins.getset_descriptor
    builtins.member_descriptor builtins.instancemethod types.GenericAlias types.UnionType
    typing.Union typing.TypeVar typing.ParamSpec typing.TypeVarTuple typing.TypeAliasType
    re.Pattern _abc._abc_data _collections._tuplegetter collections._tuplegetter
    operator.itemgetter decimal.Decimal numpy.ufunc numpy._ArrayFunctionDispatcher numpy.finfo
    torch.dtype torch.layout torch.memory_format torch.qscheme torch.finfo torch.iinfo
    torch._C._VariableFunctionsClass torch._VariableFunctionsClass"""
)


def _is_numpy(base: type, name: str) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and issubclass(base, getattr(numpy, name, ()))


def kind_of(cls: type, base: type) -> Kind:
    """`base` is the native class under `cls`."""
    if issubclass(base, type):
        return Kind.TYPE
    if issubclass(cls, enum.Enum) or base in _SCALARS:
        return Kind.MEMBER
    if issubclass(base, tuple):
        return Kind.RECORD if hasattr(base, "n_sequence_fields") else Kind.TUPLE
    if (kind := torch_purity.kind_of(cls, base)) is not None:
        return kind
    if base in _KINDS:
        return _KINDS[base]
    if issubclass(base, types.BuiltinFunctionType | types.MethodWrapperType):
        return Kind.BUILTIN
    if _is_numpy(base, "number") or _is_numpy(base, "bool_") or _is_numpy(base, "dtype"):
        return Kind.VALUE
    name = _class_name(base)
    if name == "typing.Generic":
        return Kind.PLAIN
    return Kind.FIXED if name in _FIXED else Kind.OPAQUE


# Callables. A method goes by its class's name, and so does a callable instance, as `__call__`.

_ROLES = {
    name: role
    for role, names in {
        Role.PURE: """builtins.abs builtins.all builtins.any builtins.ascii builtins.bin
            builtins.callable builtins.chr builtins.divmod builtins.format builtins.hex
            builtins.isinstance builtins.issubclass builtins.len builtins.locals builtins.max
            builtins.min builtins.next builtins.oct builtins.ord builtins.pow builtins.repr
            builtins.round builtins.sorted builtins.sum builtins.enumerate builtins.reversed
            builtins.zip builtins.super builtins.type builtins.type.__call__ builtins.type.__new__
            builtins.type.__instancecheck__ builtins.type.__subclasscheck__ builtins.type.mro
            builtins.type.__repr__ sys.getrecursionlimit sys.intern sys.exc_info sys.exception
            _abc._abc_instancecheck _abc._abc_subclasscheck _typing._idfunc _functools.cmp_to_key
            weakref.ReferenceType.__call__
            functools.partial.__call__ functools._lru_cache_wrapper.__call__ posix.fspath
            operator.itemgetter operator.itemgetter.__call__ builtins.staticmethod.__call__
            numpy.array numpy.asarray numpy.asanyarray numpy.arange numpy.zeros numpy.empty
            numpy.normalize_axis_index numpy.result_type
            numpy.dtype numpy._ArrayFunctionDispatcher.__call__""",
        Role.GET_ATTRIBUTE: "builtins.getattr builtins.hasattr __getattribute__",
        Role.SET_ATTRIBUTE: "builtins.setattr __setattr__",
        Role.DELETE_ATTRIBUTE: "builtins.delattr __delattr__",
        Role.OPEN: "builtins.vars __reduce__ __reduce_ex__ __getstate__",
        Role.IDENTIFY: "builtins.id builtins.hash builtins.object.__hash__",
        Role.HIGHER_ORDER: """builtins.map builtins.filter builtins.iter _functools.reduce
            functools.partial collections.defaultdict itertools.starmap itertools.takewhile
            itertools.dropwhile itertools.filterfalse builtins.property builtins.staticmethod
            builtins.classmethod builtins.method""",
        Role.ASK: "builtins.str.format _warnings.warn weakref.ReferenceType",
        Role.REFUSED: """builtins.str.format_map builtins.object.__dir__ _operator.call
            operator.attrgetter operator.methodcaller numpy.ndarray.tofile numpy.ndarray.dump""",
    }.items()
    for name in names.split()
}
_EDITORS = {
    "builtins.list": "clear extend insert pop remove reverse sort",
    "builtins.dict": "clear pop popitem setdefault update",
    "collections.OrderedDict": "clear move_to_end pop popitem setdefault update",
    "builtins.set": """add clear difference_update discard intersection_update pop remove
        symmetric_difference_update update""",
    "_heapq": """heapify heappop heappush heappushpop heapreplace heapify_max heappop_max
        heappush_max heappushpop_max heapreplace_max _heapify_max _heappop_max _heapreplace_max""",
    "_bisect": "insort_left insort_right",
    "_collections": "_count_elements",
    "_operator": "delitem iadd iand iconcat imul ior isub ixor setitem",
}
_EDITING_HOOKS = (
    "__delitem__ __iadd__ __iand__ __imul__ __init__ __ior__ __isub__ __ixor__ __setitem__"
)
_ROLES |= {"builtins.list.append": Role.APPEND} | {
    f"{owner}.{name}": Role.EDIT
    for owner, names in _EDITORS.items()
    for name in _names(f"{names} {_EDITING_HOOKS}")
}
# Modules and classes all of whose other members are pure.
_PURE_OWNERS = _names(
    """math cmath _operator _bisect _heapq itertools builtins.object builtins.bool builtins.int
    builtins.float builtins.complex builtins.str builtins.bytes builtins.tuple builtins.list
    builtins.dict builtins.set builtins.frozenset builtins.range builtins.slice
    builtins.dict_keys builtins.dict_values builtins.dict_items builtins.mappingproxy
    builtins.generator builtins.function builtins.property
    collections.OrderedDict collections.defaultdict collections.deque
    types.SimpleNamespace _contextvars.ContextVar re.Pattern re.Match decimal.Decimal numpy.ufunc
    numpy.ndarray numpy.generic builtins.bytearray types.GenericAlias"""
)
_FIELD_WITH_ATTRIBUTE = re.compile(r"\{[^{}:!]*\.")


def _class_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__name__}"


def _owner_and_name(callee: Any) -> tuple[Any, str]:
    """The native class or the module's name that a native callable belongs to."""
    if isinstance(callee, type):
        base = _native.native_base(Probe, callee)
        return base.__module__, base.__name__
    if isinstance(callee, types.BuiltinFunctionType):
        name, bound = callee.__name__, callee.__self__
        if isinstance(bound, types.ModuleType):
            return bound.__name__, name
        classes = (*(bound.__mro__ if isinstance(bound, type) else ()), *type(bound).__mro__)
        for cls in classes if bound is not None else ():
            if name in vars(cls) and _native.native_base(Probe, cls) is cls:
                return cls, name
        return callee.__module__ or f"builtins.{callee.__qualname__.partition('.')[0]}", name
    if isinstance(callee, _DESCRIPTORS):
        return callee.__objclass__, callee.__name__
    return _native.native_base(Probe, type(callee)), "__call__"


_DESCRIPTORS = (
    types.MethodDescriptorType,
    types.ClassMethodDescriptorType,
    types.WrapperDescriptorType,
    types.MethodWrapperType,
)


def role_of(callee: Any) -> Role:
    """It must be the same for all the instances that a method can be bound to."""
    if _native.native_base(Probe, type(callee)) is not type(callee) and not isinstance(
        callee, type
    ):
        call = inspect.getattr_static(type(callee), "__call__", None)
        if not isinstance(call, types.WrapperDescriptorType):
            return Role.PURE  # It leads to Python, or to something that the walk has judged.
    if isinstance(callee, type):
        if issubclass(callee, BaseException) or issubclass(callee, tuple):
            return Role.PURE
        if hasattr(callee, "__del__"):
            return Role.REFUSED
    owner, name = _owner_and_name(callee)
    place = _class_name(owner) if isinstance(owner, type) else owner
    if place.partition(".")[0] == "torch" and name not in _ROLES:
        return torch_purity.role_of(callee, place, name)
    whole = f"{place}.{name}"
    if (role := _ROLES.get(whole, _ROLES.get(name))) is not None:
        return role
    if place in _PURE_OWNERS or whole in _PURE_OWNERS or whole == "typing.Generic":
        return Role.PURE
    cls = callee if isinstance(callee, type) else owner
    if isinstance(cls, type) and (issubclass(cls, BaseException) or _is_numpy(cls, "generic")):
        return Role.PURE
    is_numpy_core = place.endswith("._multiarray_umath") and f"numpy.{name}" in _ROLES
    return Role.PURE if is_numpy_core or name == "__next__" else Role.REFUSED


def ask(callee: Any, count: int, first: object, settings: torch_purity.Settings) -> str | None:
    """Why this call is refused. `count` is that of the arguments, or -1 if it is not known."""
    if isinstance(callee, type):
        return None if count == 1 else "it gives a weak reference a callback"
    if callee.__name__ == "warn":
        # Showing a warning is refused. One that is not shown stays so under the same filters.
        settings.note_get(getattr, (warnings, "filters"))
        return None
    if callee.__name__ != "format":
        return torch_purity.ask(callee, count, first, settings)
    text = getattr(callee, "__self__", first)
    if isinstance(text, str) and _FIELD_WITH_ATTRIBUTE.search(text):
        return "it reads attributes through str.format"
    return None


def note_class_test(frame: types.FrameType, settings: torch_purity.Settings) -> None:
    """`frame` starts one of _CLASS_TESTS. A later `register` can turn its no into a yes."""
    cls, subject = (frame.f_locals[name] for name in frame.f_code.co_varnames[:2])
    is_instance = frame.f_code.co_name == "__instancecheck__"
    for each in (type(subject), subject.__class__) if is_instance else (subject,):
        if isinstance(each, type) and not _abc._abc_subclasscheck(cls, each):
            settings.note_get(_abc._abc_subclasscheck, (cls, each))


def describe(item: Any) -> str:
    if isinstance(item, types.CodeType):
        return _REFUSED_CODE.get(_place_of(item), item.co_qualname)
    if isinstance(item, types.MethodType):
        return describe(item.__func__)
    if isinstance(item, type) and hasattr(item, "__del__"):
        return f"{item.__qualname__}, which has a finalizer"
    if type(item).__name__.startswith("cython_function"):
        return f"{item.__module__}.{item.__name__}"
    owner, name = _owner_and_name(item)
    place = _class_name(owner) if isinstance(owner, type) else owner
    place = place.replace("torch._C.TensorBase", "Tensor").replace("_random.Random", "random")
    return f"{place}.{name}".removeprefix("builtins.").removesuffix(".__call__")


# Python code.

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_STANDARD_LIBRARY = os.path.dirname(inspect.__file__)
_ROOTS = {
    "sirocco": _PACKAGE,
    "torch": os.path.dirname(torch.__file__),
    "python": _STANDARD_LIBRARY,
}
_FROZEN = re.compile(r"<frozen (.*)>")
# The tape, the rehearsal and their stand-ins, none of which calls the user's code.
_RECORDER = re.compile(
    r"sirocco/(_dispatch|_torch|capturing/(tape|rehearsal|tracer|stand_ins|numbers))\.py"
)
_IGNORED = ("sirocco/", "torch/_ops.py", "torch/_library/")
# These keep caches, choose among kernels or define a class, but give the same answer each time.
_TRUSTED = _names(
    """python/inspect.py:signature python/re/__init__.py:_compile python/copyreg.py:_slotnames
    python/typing.py:_tp_cache.<locals>.decorator.<locals>.inner
    torch/_tensor.py:Tensor.__hash__
    torch/_ops.py:_Ops.__getattr__ torch/_ops.py:_OpNamespace.__getattr__
    torch/_ops.py:OpOverloadPacket.__getattr__ torch/_dynamo/mutation_guard.py:GenerationTracker.tag
    torch/_dynamo/mutation_guard.py:_GenerationTracker.tag
    torch/_dynamo/utils.py:ExactWeakKeyDictionary.__setitem__.<locals>.<lambda>
    torch/nn/modules/activation.py:_is_make_fx_tracing torch/nn/attention/__init__.py:_sdpa_kernel
    torch/masked/_ops.py:_combine_input_and_mask
    torch/nn/attention/__init__.py:_cur_sdpa_kernel_backends"""
)
_CLASS_TESTS = _names(
    """python/abc.py:ABCMeta.__instancecheck__ python/abc.py:ABCMeta.__subclasscheck__
    python/typing.py:_ProtocolMeta.__instancecheck__
    python/typing.py:_ProtocolMeta.__subclasscheck__"""
)
# These would be refused further in, with a less helpful reason.
_REFUSED_CODE = {
    "python/importlib/_bootstrap.py:_find_and_load": "import, for a module that is not loaded",
    "python/logging/__init__.py:Logger._log": "logging",
    "python/warnings.py:_showwarnmsg": "warnings.warn",
    "python/_py_warnings.py:_showwarnmsg": "warnings.warn",
    "torch/_tensor.py:Tensor.__repr__": "Tensor.__repr__",
    "torch/_tensor.py:Tensor.__dlpack__": "Tensor.__dlpack__",
    "torch/_tensor.py:Tensor.backward": "Tensor.backward",
}


def _file_of(code: types.CodeType) -> str:
    """A name that is the same on every machine, for the files that rules speak of."""
    file = code.co_filename
    if frozen := _FROZEN.fullmatch(file):
        return f"python/{frozen[1].replace('.', '/')}.py"
    for name, root in _ROOTS.items():
        if file.startswith(root + os.sep) and "-packages" not in file[len(root) :]:
            return name + file[len(root) :]
    return ""


def _place_of(code: types.CodeType) -> str:
    return f"{_file_of(code)}:{code.co_qualname}"


def is_library(code: types.CodeType) -> bool:
    """Whether a refusal should rather name the line that called this."""
    return bool(_file_of(code)) or f"{os.sep}numpy{os.sep}" in code.co_filename


def treatment_of(code: types.CodeType) -> Treatment:
    place = _place_of(code)
    if place == "torch/nn/modules/module.py:Module._call_impl":
        return Treatment.LAYER
    if place in _REFUSED_CODE:
        return Treatment.REFUSED
    if place in _CLASS_TESTS:
        return Treatment.NOTED
    if place in _TRUSTED or (_RECORDER.match(place) and not code.co_flags & inspect.CO_GENERATOR):
        return Treatment.TRUSTED
    return Treatment.IGNORED if place.startswith(_IGNORED) else Treatment.OBSERVED
