"""Why an action that is wanted does not happen."""


class Refusal(Exception):
    """A person should know. `code` keeps one finding per cause, whatever figures the text holds."""

    def __init__(self, code: str, problem: str, fix: str) -> None:
        super().__init__(problem)
        self.code = code
        self.problem = problem
        self.fix = fix


class NotNow(Exception):
    """The moment is wrong, or the reason to act has passed. No one needs to know."""
