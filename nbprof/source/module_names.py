"""How a module's name gives its class: "model.fc (Linear)", "Linear#2" or "nn.Module: Linear_0"."""

KINETO_PREFIX = "nn.Module: "


def module_name(path: str, class_name: str) -> str:
    """A module that no variable holds has its class as its path."""
    return path if path.partition("#")[0] == class_name else f"{path} ({class_name})"


def class_of(name: str) -> str:
    if name.startswith(KINETO_PREFIX):
        return without_prefix(name).rpartition("_")[0]
    return name.rpartition("(")[2].removesuffix(")").partition("#")[0]


def path_of(name: str) -> str:
    return name.partition(" ")[0]


def without_prefix(name: str) -> str:
    return name.removeprefix(KINETO_PREFIX)
