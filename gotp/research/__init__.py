"""Instruments that sign nothing: comparing models, steering, and the lab in `gotp.research.lab`."""

from .comparing import diff
from .fidelity import check_model
from .steering import Steering, evaluate_steering, steer

__all__ = ["Steering", "check_model", "diff", "evaluate_steering", "steer"]
