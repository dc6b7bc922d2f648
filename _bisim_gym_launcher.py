"""The `bisim-gym` console script.

It lies outside the package because importing the package imports Gymnasium and NumPy, and Ctrl-C
must be handled before that.
"""

import signal
import warnings


def main() -> int:
    """Import and run the command. During the import, SIGINT ends the process with no traceback."""
    handler = signal.getsignal(signal.SIGINT)
    if handler is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    from bisim_gym.cli.main import main as run_command
    from bisim_gym.cli.output import format_warning

    warnings.formatwarning = format_warning
    signal.signal(signal.SIGINT, handler)
    return run_command()
