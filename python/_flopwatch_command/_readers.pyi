class Argument:
    name: str
    value_name: str
    help: str

class Subcommand:
    name: str
    help: str
    arguments: list[Argument]

def subcommands() -> list[Subcommand]: ...
def run(name: str, given: dict[str, bytes], /) -> int: ...
