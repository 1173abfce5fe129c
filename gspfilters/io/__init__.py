"""Reading and writing graphs and signals. No file is ever unpickled."""

from .graph_files import read_graph, write_graph
from .signal_files import read_signals, write_signals

__all__ = ["read_graph", "read_signals", "write_graph", "write_signals"]
