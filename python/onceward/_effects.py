"""Effects: actions that nobody can take back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any, ClassVar, Literal, NoReturn, ParamSpec, TypedDict, TypeVar, overload

from pydantic_core import to_jsonable_python
from typing_extensions import Unpack

from . import _native
from ._actions import Duration
from ._approval import Approval, ChooseApproval, takes
from ._bridge import Host, is_async, optional_span, span
from ._budgets import Books, Budget
from ._context import Attempt, Context, Done, Doubt, Intent, Turn
from ._errors import InvalidInput, NotTaken, Refused, UsageError
from ._keys import KeyTemplate
from ._schema import Signature
from ._throttle import Rate, Throttle
from ._tools import Tool
from ._values import checked_finding, checked_result, without_secrets

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])
ReadCall = Callable[[_native.Context], Any]


class EffectOptions(TypedDict, total=False):
    """The options of `@effect`."""

    key: str | None
    approval: Approval | ChooseApproval | None
    budget: Budget | Sequence[Budget] | None
    audit: Mapping[str, str] | None
    reference: str | None
    timeout: Duration
    resend_within: Duration | None
    settle: Duration | None
    look_up_first: bool
    not_taken_limit: Duration | None
    pending_limit: Duration | None
    on_cancel: Literal["finish", "abandon"]
    uuid_v4: bool
    per_call: bool
    background: bool
    concurrency: int | None
    rate: Rate | None
    kind: str | None
    target: str | None
    name: str | None
    description: str | None


_PART_NAMES = ("intend", "look_up", "recover", "follow_up", "undo")


class Effect(Tool[P, R]):
    """A tool that is sent once. Its methods are decorators that add its other parts."""

    _given: ClassVar[type[Attempt | Context]] = Attempt

    def __init__(self, function: Callable[P, R], **options: Unpack[EffectOptions]) -> None:
        name, description = options.get("name"), options.get("description")
        super().__init__(function, self._given, name, description, options.get("approval"))
        self._intend: Signature | None = None
        self._look_up: Signature | None = None
        self._recover: Callable[[Doubt], Any] | None = None
        self._next: list[tuple[Effect[..., Any], Callable[[Done], Any]]] = []
        self._undo: tuple[Effect[..., Any], Callable[[Done], Any]] | None = None
        self._is_in_use = False
        with self._naming_faults():
            self._settings = _read_settings(options)
            self._throttle = Throttle(options.get("concurrency"), options.get("rate"))
            self._is_background = bool(options.get("background"))
            key = options.get("key")
            self._key = None if key is None else KeyTemplate(key, self._parameters.all.names)
            self._books = Books(
                options.get("budget"), options.get("audit"), options.get("reference")
            )
            self._books.check(self._parameters.all.names, has_gate=self._approval is not None)

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        name = self.name
        attempt = "onceward.Attempt.for_test(), " if self._parameters.signature.given else ""
        raise UsageError(
            f"`{name}` is an effect, and a direct call would have no approval, key or recovery. "
            f'Run it with `catalog.submit("{name}", {{…}})`, or give it to an agent. '
            f"To test its body, call `{name}.function({attempt}…)`"
        )

    def intend(self, function: F) -> F:
        """Declares the function that checks a call, and says what to do. It must be safe to repeat.

        It takes a `Context` and any of the call's arguments. It may read the world, `interrupt`,
        raise `Refused`, and return an `Intent` with arguments, facts or a key.
        """
        self._check_new_part("intend", self._intend)
        self._intend = self._signature(function, Context, self._parameters.offered.names)
        return function

    def look_up(self, function: F) -> F:
        """Declares the function that asks the service what became of an action.

        It takes an `Attempt` and any of the effect's arguments. It returns what it found, or `None`
        if the service shows no such action, or raises `Refused` or `Pending`. Any other exception
        means that it could not tell.
        """
        self._check_new_part("look_up", self._look_up)
        self._look_up = self._signature(function, Attempt, self._parameters.all.names)
        return function

    def recover(self, function: F) -> F:
        """Declares the function that decides where a person would otherwise be asked.

        It takes a `Doubt`, and returns "resend", "ask", or how long to wait before deciding again.
        """
        self._check_new_part("recover", self._recover)
        if not takes(function, 1):
            raise UsageError(f"`{self.name}.recover` takes one argument, an onceward.Doubt")
        self._recover = function
        return function

    def follow_up(self, effect: Effect[..., Any]) -> Callable[[F], F]:
        """Runs another effect, with no model, each time that this one is done.

        The decorated function takes a `Done`, and returns that effect's arguments.
        """
        self._check_new_part("follow_up", None)
        if not isinstance(effect, Effect):
            raise UsageError(f"a follow-up is an effect: write `@{self.name}.follow_up(an_effect)`")

        def declare(function: F) -> F:
            if not takes(function, 1):
                raise UsageError(f"`{self.name}.follow_up` takes one argument, an onceward.Done")
            self._next.append((effect, function))
            return function

        return declare

    def undo(self, effect: Effect[..., Any]) -> Callable[[F], F]:
        """Names the effect that undoes this one, for a sequence or an operator to run.

        The decorated function takes a `Done`, and returns that effect's arguments.
        """
        self._check_new_part("undo", self._undo)
        if not isinstance(effect, Effect):
            raise UsageError(f"an undo is an effect: write `@{self.name}.undo(an_effect)`")
        if effect is self or effect._undo:
            raise UsageError(f"nothing undoes an undo: `{effect.name}` can have none of its own")

        def declare(function: F) -> F:
            if not takes(function, 1):
                raise UsageError(f"`{self.name}.undo` takes one argument, an onceward.Done")
            self._undo = (effect, function)
            return function

        return declare

    def _check_new_part(self, part: str, earlier: object) -> None:
        if earlier is not None:
            raise UsageError(f"`{self.name}` has a `{part}` already: remove one")
        if self._is_in_use:
            raise UsageError(
                f"`{self.name}` is in a catalog already: move `@{self.name}.{part}` above that"
            )

    def _signature(
        self, function: Callable[..., Any], given: type[Attempt | Context], known: list[str]
    ) -> Signature:
        signature = Signature(function, given)
        for name in signature.named:
            if name not in known:
                raise signature.fault(
                    f"`{name}` cannot be filled: take a parameter of type "
                    f"`onceward.{given.__name__}`, and any of {known}"
                )
        return signature

    def _ungated(self, host: Host) -> _native.Tool:
        declared = self._declare(host)
        books = self._build_books(host)
        return _native.Tool.effect(self.name, self.description, self.parameters, declared, books)

    def _build_books(self, host: Host) -> _native.Books:
        books = self._books.build(host, self._parameters.all.read)
        if self._undo is None:
            return books
        self._undo[0]._refuse_follow_ups("an undo")
        return books.with_undo(self._follow_up(host, *self._undo, role="undo"))

    def _refuse_follow_ups(self, role: str) -> None:
        if self._next:
            raise UsageError(
                f"`{self.name}` has a follow-up, which would not run when it is {role}: "
                "move that to the sequence, or remove it"
            )

    def _declare(self, host: Host, read_args: ReadCall = _native.Context.args) -> _native.Effect:
        self._check_parts()
        self._is_in_use = True
        name = self.name
        intend = self._intend_async if self._intends_async() else self._intend_sync
        parts: dict[str, Any] = {
            "intend": host.callback(partial(intend, read_args), name=f"the `intend` of `{name}`"),
            "perform": host.callback(
                self._perform, checked_result, name=f"the effect `{name}`", sends=True
            ),
            "look_up": None,
            "recover": None,
        }
        if self._look_up:
            host.has_coroutines |= is_async(self._look_up.function)
            look = partial(self._look, self._look_up)
            parts["look_up"] = host.callback(look, checked_finding, name=f"the look-up of `{name}`")
        if self._recover:
            decide = partial(_decide, self._recover)
            parts["recover"] = host.callback(decide, _verdict, name=f"the recovery of `{name}`")
        # As a node it would get the node's name, and share no key with its use as a tool.
        kind = self._settings["kind"] or name
        return _native.Effect({**self._settings, **parts, "kind": kind})

    def _check_parts(self) -> None:
        with self._naming_faults():
            for option in ("settle", "look_up_first"):
                if self._settings[option] not in (None, False) and not self._look_up:
                    raise UsageError(
                        f"`{option}` needs a look-up: declare one with `@{self.name}.look_up`, "
                        "above the catalog"
                    )
            if self._parameters.from_intend and not self._intend:
                raise UsageError(
                    f"nothing supplies `{self._parameters.from_intend[0]}`: declare "
                    f"`@{self.name}.intend`, above the catalog"
                )
            # The runtime tells repeats by their JSON, before any Python runs.
            loose_type = self._parameters.all.spelling.loose_type
            if loose_type and not (self._key or self._intend or self._settings["per_call"]):
                raise UsageError(
                    f"equal values of a {loose_type.__name__} can be written in several ways, so "
                    "a repeat could pass for a new action: give the effect a `key`, or "
                    "`per_call=True` if each call is meant to act"
                )

    def _follow_ups(self, host: Host) -> list[_native.FollowUp]:
        """Its own, and those of its follow-ups."""
        found: list[_native.FollowUp] = []
        reached: list[Effect[..., Any]] = [self]
        for earlier in reached:
            for later, make_args in earlier._next:
                found.append(earlier._follow_up(host, later, make_args))
                if later not in reached:
                    reached.append(later)
        return found

    def _follow_up(
        self,
        host: Host,
        later: Effect[..., Any],
        make_args: Callable[[Done], Any],
        role: str = "follow-up",
    ) -> _native.FollowUp:
        def args(intent: dict[str, Any], data: Any, turn: _native.Turn) -> Any:
            return make_args(Done(Intent(**intent), data, Turn(turn)))

        name = f"the {role} `{later.name}` of `{self.name}`"
        return self.name, later._build(host), host.callback(args, without_secrets, name=name)

    def _intends_async(self) -> bool:
        return self._intend is not None and is_async(self._intend.function)

    def _intend_sync(self, read_args: ReadCall, context: _native.Context) -> Intent:
        args, values = self._read_call(read_args(context))
        intent = self._intend.call(Context(context), values) if self._intend else None
        return self._complete(intent, args, values, context)

    async def _intend_async(self, read_args: ReadCall, context: _native.Context) -> Intent:
        assert self._intend is not None
        args, values = self._read_call(read_args(context))
        intent = await self._intend.call(Context(context), values)
        return self._complete(intent, args, values, context)

    def _read_call(self, args: dict[str, Any] | None) -> tuple[dict[str, Any], dict[str, Any]]:
        """The call's arguments, as JSON and as values. A graph's node may have none."""
        if args is None:
            return {}, {}
        try:
            return args, self._parameters.offered.read(args)
        except InvalidInput as fault:
            raise Refused(str(fault)) from None

    def _complete(
        self,
        intent: object,
        args: dict[str, Any],
        values: dict[str, Any],
        context: _native.Context,
    ) -> Intent:
        """Fills in the arguments and the key that `intend` left out."""
        if intent is None:
            intent = Intent()
        if not isinstance(intent, Intent) or not isinstance(intent.args, Mapping):
            raise UsageError(
                "`intend` returns None or onceward.Intent(args={…}, facts=…), "
                "and raises onceward.Refused to refuse"
            )
        without_secrets([intent.args, intent.payload])
        if intent.args or len(values) < len(self._parameters.all.names):
            # JSON is recorded, and not `values`: a validator that converts must run only once.
            args = {**args, **to_jsonable_python(dict(intent.args))}
            try:
                values = self._parameters.all.read(args)
            except InvalidInput as fault:
                raise UsageError(f"after `intend`, {fault}") from None
        args = self._parameters.all.respelled(args, values)
        key = intent.key
        if key is None and self._key:
            key = self._key.render(values, Turn(context.turn))
        return replace(intent, args=args, key=key)

    def _perform(self, attempt: _native.Attempt, args: dict[str, Any]) -> Any:
        try:
            values = self._parameters.all.read(args)
        except InvalidInput as fault:
            raise NotTaken(f"this deploy cannot read what was recorded: {fault}") from None
        return self._parameters.signature.call(Attempt(attempt), values)

    def _look(self, look_up: Signature, attempt: _native.Attempt, args: dict[str, Any]) -> Any:
        values = self._parameters.all.read(args) if look_up.named else {}
        return look_up.call(Attempt(attempt), values)


def _decide(recover: Callable[[Doubt], Any], evidence: dict[str, Any]) -> Any:
    return recover(Doubt._read(evidence))


def _verdict(verdict: Any) -> str | timedelta:
    if verdict in ("resend", "ask"):
        return str(verdict)
    try:
        return span(verdict, "verdict")
    except UsageError:
        raise UsageError(
            f'a recovery returns "resend", "ask" or a duration, and not {verdict!r}'
        ) from None


def _read_settings(options: EffectOptions) -> dict[str, Any]:
    for name in options:
        if name in _PART_NAMES:
            raise UsageError(f"`{name}` is a decorator: write `@the_effect.{name}` below this one")
        if name not in EffectOptions.__annotations__:
            known = ", ".join(EffectOptions.__annotations__)
            raise UsageError(f"there is no option `{name}`: use {known}")
    if options.get("on_cancel", "finish") not in ("finish", "abandon"):
        raise UsageError('`on_cancel` is "finish" or "abandon"')
    if options.get("per_call") and options.get("key"):
        raise UsageError("`per_call` makes every call an action of its own: remove it, or `key`")
    timeout = span(options.get("timeout", "30s"), "timeout")
    if not timedelta(milliseconds=2) <= timeout <= timedelta(days=1):
        raise UsageError(
            '`timeout` is from "2ms" to "24h": for longer work, raise onceward.Pending'
        )
    resend_within = optional_span(options.get("resend_within"), "resend_within")
    if resend_within is not None and resend_within <= timeout:
        raise UsageError("`resend_within` must be longer than `timeout`, or no resend fits in it")
    return {
        "timeout": timeout,
        "resend_within": resend_within,
        "settle": optional_span(options.get("settle"), "settle"),
        "look_up_first": bool(options.get("look_up_first")),
        "not_taken_limit": optional_span(options.get("not_taken_limit"), "not_taken_limit"),
        "pending_limit": optional_span(options.get("pending_limit"), "pending_limit"),
        "abandons": options.get("on_cancel") == "abandon",
        "uuid_v4": bool(options.get("uuid_v4")),
        "per_call": bool(options.get("per_call")),
        "kind": options.get("kind"),
        "target": options.get("target"),
    }


@overload
def effect(function: Callable[P, R], /) -> Effect[P, R]: ...


@overload
def effect(**options: Unpack[EffectOptions]) -> Callable[[Callable[P, R]], Effect[P, R]]: ...


def effect(function: Callable[P, R] | None = None, /, **options: Unpack[EffectOptions]) -> Any:
    """Declares an action that nobody can take back.

    It is sent again only when the service provably did not take it, under a guarantee declared
    here, or after a person's decision. Any exception is an unknown outcome, but for `Refused`,
    `NotTaken` and `Pending`. A parameter of type `Attempt` is filled by Onceward.

    Args:
        key: The business key, such as "refund-{order_id}". The action happens once for each.
        approval: A gate, or a function that picks one.
        budget: One or more limits on the sum of its amounts.
        audit: Values for its receipt, such as {"amount": "args.cents", "refund": "result.id"}.
        reference: Where the service's own name for it is, such as "result.id".
        timeout: How long an attempt, a look-up or `intend` may take. The default is 30 seconds.
        resend_within: The service remembers an idempotency key for at least this long.
        settle: No request lands, or shows in a look-up, later than this after its attempt ended.
        look_up_first: Look before the first attempt too, in case the store was restored.
        not_taken_limit: How long `NotTaken` goes on before a person is asked: an hour.
        pending_limit: How long `Pending` goes on before a person is asked: three days.
        on_cancel: Whether a cancel waits for an attempt in flight.
        uuid_v4: Idempotency keys are marked as version 4 UUIDs, which some services demand.
        per_call: Every call is an action of its own, even with equal arguments.
        background: A model's call does not wait for it. Its outcome comes back as a queued turn.
        concurrency: The most attempts and look-ups that one process has under way.
        rate: The most that one process starts in a period, evenly spread, as in (10, "1s").
        kind: Keys are unique within it. The default is the name, so declare it before a rename.
        target: Names the service or account. An open effect waits while this differs.
        name: The tool's name, in place of the function's.
        description: The tool's description, in place of the docstring.
    """
    if isinstance(function, str):
        raise UsageError(f"options have names: write `@onceward.effect(key={function!r})`")

    def declare(function: Callable[P, R]) -> Effect[P, R]:
        return Effect(function, **options)

    return declare if function is None else declare(function)
