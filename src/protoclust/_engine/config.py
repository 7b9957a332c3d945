"""Reports how protoclust runs on this machine."""

import protoclust
from protoclust._engine import isa
from protoclust._engine.threads import count_threads


def show_config() -> None:
    """Print the version, the instruction set in use and the default number of threads."""
    print(f"protoclust {protoclust.__version__}")
    print(f"instruction set: {isa.name}")
    print(f"available: {', '.join(isa.available())}")
    print(f"threads: {count_threads(None)}")
