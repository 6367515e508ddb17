"""The errors that the package raises on purpose. Each message names the cause and the cure."""


class InspectorError(ValueError):
    """A request that cannot be met as it stands."""


class TargetError(InspectorError, TypeError):
    """The thing to inspect is of the wrong type."""
