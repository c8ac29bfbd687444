"""What steers the generator: a file for each kind of condition, and one builder of the network's inputs."""

from onetake.conditioning.builder import InputBuilder
from onetake.conditioning.condition import Condition, Example, Request, register_condition

__all__ = ["Condition", "Example", "InputBuilder", "Request", "register_condition"]
