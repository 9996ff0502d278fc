"""A kernel whose shell differs from Jupyter's in the ways that Colab's does and nbprof meets."""

from ipykernel.ipkernel import IPythonKernel
from ipykernel.zmqshell import ZMQInteractiveShell
from traitlets import Type


class Shell(ZMQInteractiveShell):
    __module__ = "google.colab._shell"

    def run_cell_magic(self, magic_name, line, cell):
        """A magic that has arguments gets one space in place of an empty body."""
        return super().run_cell_magic(magic_name, line, (cell or " ") if line else cell)


class ColabKernel(IPythonKernel):
    shell_class = Type(Shell)
