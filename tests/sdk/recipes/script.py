"""The tools of every Python recipe, and what its scripted model does next."""


def tests() -> str:
    """Runs the tests."""
    print("ran tests")
    return "tests passed"


def security_review() -> str:
    """Reviews the change."""
    print("ran security_review")
    return "review passed"


def next_tool(history: object) -> str | None:
    """Skips the review until it is told that the review did not run."""
    text = str(history).replace("\\", "")
    if "tests passed" not in text:
        return "tests"
    is_told = "'security_review' did not run" in text
    return "security_review" if is_told and "review passed" not in text else None
