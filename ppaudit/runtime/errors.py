"""Errors that the user can mend. Their messages hold no record text and no absolute path."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

Result = TypeVar("Result")


class InputError(Exception):
    """The audit could not be done with these inputs. `problems` has one message for each cause."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(self.problems)


@contextmanager
def errors_of(source: str) -> Iterator[None]:
    """Input errors from within name their source first."""
    try:
        yield
    except InputError as error:
        raise InputError(*(f"{source}: {problem}" for problem in error.problems)) from None


@contextmanager
def explained(problem: str, *kinds: type[Exception]) -> Iterator[None]:
    """Errors of these kinds become `problem`, since a library's own message may quote a record or a path."""
    try:
        yield
    except kinds as error:
        raise error if isinstance(error, InputError) else InputError(problem) from None


class Problems:
    """Gathers input errors, so that the user sees all of them in one run."""

    def __init__(self) -> None:
        self._found: list[str] = []

    def add(self, problem: str) -> None:
        self._found.append(problem)

    @contextmanager
    def gathered(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self._found.extend(error.problems)

    def attempt(self, work: Callable[..., Result], *arguments: Any) -> Result | None:
        """Its result, or None where it met a problem."""
        with self.gathered():
            return work(*arguments)
        return None

    def error(self) -> InputError:
        return InputError(*dict.fromkeys(self._found))

    def raise_any(self) -> None:
        if self._found:
            raise self.error()
