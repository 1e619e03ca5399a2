"""The peers' names, and what part each plays. peers.py has the code that runs them."""

# Sirocco's two front ends. "sirocco" is the torch.compile backend.
FRONTS = ("capture", "sirocco")

# A saved file: loaded in Python, by a host of the C interface, and by the command.
SAVED = ("file", "c", "command")
# The front end that each of these calls, at a third size after two others.
SYMBOLIC = {"capture-symbolic": "capture", "sirocco-symbolic": "sirocco"}
# Capture, called by many threads at once.
CALLERS = "16-callers"
VARIATIONS = (*SAVED, *SYMBOLIC, CALLERS)

OURS = (*FRONTS, *VARIATIONS)
INDUCTORS = ("inductor", "freezing", "reduce-overhead")
RIVALS = (*INDUCTORS, "onnxruntime", "eager")

# Dynamo and AOTAutograd alone. Only its time to first result is of interest.
TRACING_ONLY = "aot_eager"
# Whose first results a cold case takes.
COLD = (*FRONTS, "inductor", "reduce-overhead", TRACING_ONLY)
# Whose peak memory a model takes.
WEIGHED = (*FRONTS, "eager")

# Those that compile for longest come first, so that peers which compile at once end together.
EVERYONE = (*INDUCTORS, "onnxruntime", *OURS, TRACING_ONLY, "eager")
USUAL = {
    "cpu": (*FRONTS, "inductor", "freezing", "onnxruntime", TRACING_ONLY),
    "cuda": (*FRONTS, "inductor", "reduce-overhead", TRACING_ONLY),
}

NO_BF16 = ("onnxruntime",)  # It cannot run that on a CPU.
NO_WEIGHTS = ("freezing",)  # With none to freeze, it is plain Inductor.


def all_but(*peers: str) -> tuple[str, ...]:
    return tuple(peer for peer in EVERYONE if peer not in peers)
