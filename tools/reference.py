"""Print docs/reference.md from the specs: `python -m tools.reference > docs/reference.md`."""

import opreg
from opreg.cli.listing import describe_arguments, dtype_names
from opreg.loading import loaded_registry

HEAD = """# Op reference

`python -m tools.reference` writes this page from the specs. `opreg list OP` prints the same for any op, a plugin's or a
gradient op too. Each also takes the [shared keywords](ops.md#shared-keywords). Both backends serve every dtype shown.
"""


def row(cells):
    return "| " + " | ".join(cell.replace("|", "or") for cell in cells) + " |"


def section(spec):
    selector = "" if spec.dtype_from is None else f", by `{spec.dtype_from}`"
    yield f"\n## {spec.name}\n\n{spec.__doc__.splitlines()[0]} Kernels: {dtype_names(spec.kernel_dtypes)}{selector}.\n"
    yield "| Argument | Takes | Default | Gradient |\n|---|---|---|---|"
    for name, takes, default, gradient in describe_arguments(spec):
        yield row((f"`{name}`", takes, default, "yes" * bool(gradient)))


def page():
    specs = (spec for name, spec in sorted(loaded_registry().ops.items()) if name in opreg.__all__)
    return "\n".join([HEAD.rstrip(), *(line for spec in specs for line in section(spec))])


if __name__ == "__main__":
    print(page())
