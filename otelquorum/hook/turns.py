"""The hook's rules: what a prompt, a tool call and a stop each do to the session's turn."""

import os
import pickle
import re
import subprocess
import sys
import time
from contextlib import suppress

from otelquorum.hook import messages, tree
from otelquorum.hook.agents import AGENTS
from otelquorum.hook.errors import HookError
from otelquorum.hook.events import Event
from otelquorum.hook.messages import PLAN, Reply
from otelquorum.hook.options import Options
from otelquorum.hook.state import Result, Session, Stop, Turn, last_write, note_write

_RESULTS_KEPT = 50
_STOPS_KEPT = 200  # another hook may keep a turn going for ever


class EventHandler:
    """Applies one event to one session."""

    def __init__(self, agent: str, options: Options, session: Session, event: Event) -> None:
        self._agent, self._options, self._session, self._event = agent, options, session, event
        self._has_run_check = False

    def handle(self) -> Reply | None:
        event, turn = self._event, self._session.turn
        if event.kind == "prompt":
            try:
                self._on_prompt(turn)
            except HookError as error:
                # Or the stop would use the last turn's fingerprint and count of blocks.
                self._session.turn = None
                return messages.error(str(error))
            return None
        # With no prompt on record, as just after installing, any change may be the agent's.
        turn = turn or self._start_turn(self._top(None))
        if event.kind == "stop":
            return self._on_stop(turn)
        if event.kind == "tool":
            self._on_tool(turn)
        elif event.kind == "subagent_start":
            turn.subagents.add(event.subagent_id)
        else:
            turn.subagents.discard(event.subagent_id)
        return None

    def _on_prompt(self, last: Turn | None) -> None:
        if last and self._continues(last):
            if last.phase == "awaiting_subagent":
                last.phase = "working"
                last.subagents.clear()  # so that one whose end was missed delays only one stop
            return
        top = self._top(last)
        turn = self._start_turn(top)
        turn.tree = tree.fingerprint(top, turn.base)
        if last and not any(stop.tree for stop in last.stops):
            turn.follows_unchecked_work = last.follows_unchecked_work
        if last and last.phase != "ended":  # the user interrupted it
            if last.may_have_written:
                turn.follows_unchecked_work |= last.tree != turn.tree or last.follows_unchecked_work
            if last.stops:
                last.phase = "ended"
                self._report(last)

    def _continues(self, turn: Turn) -> bool:
        """Whether this prompt belongs to the same piece of work as the turn before it."""
        if turn.phase == "ended":
            return False
        # Gemini CLI delivers a block's reason as a new prompt.
        is_our_reason = turn.blocks > 0 and messages.BLOCK_HEADING in self._event.prompt
        is_added_in_turn = bool(turn.agent_turn_id) and turn.agent_turn_id == self._event.turn_id
        return turn.phase == "awaiting_subagent" or is_our_reason or is_added_in_turn

    def _start_turn(self, top: str) -> Turn:
        session_id = re.sub(r"[^A-Za-z0-9_-]", "_", self._event.session_id)[:64]
        run_id = f"{self._agent}-{session_id}-{time.time_ns() // 1000:x}"
        self._session.turn = Turn(run_id, self._event.turn_id, self._options, top, tree.head(top))
        return self._session.turn

    def _top(self, turn: Turn | None) -> str:
        """Returns the working tree to check. The agent's shell may have moved into a submodule or
        out of the repository; only a move to another worktree changes the tree."""
        top = tree.find_top(self._event.cwd)
        known = tree.find_top(turn.top) if turn else None
        if top and known and top != known:
            is_inside = top.startswith(known + os.sep)
            has_moved = (
                tree.is_linked_worktree(top)
                or tree.is_worktree_of(known, top)
                or (self._event.kind == "prompt" and not is_inside)
            )
            top = top if has_moved else known
        if not (top := top or known):
            raise HookError(f"{self._event.cwd} is not in a Git repository")
        return top

    def _on_tool(self, turn: Turn) -> None:
        self._event.update_plan(turn.open_items, self._session.task_subjects)
        if self._event.may_write:
            turn.may_have_written = True
            note_write(turn.top)
            # It may have fixed a failure from outside the tree, as by installing a package.
            results = self._session.results
            self._session.results = {k: r for k, r in results.items() if r.status != "failed"}

    def _on_stop(self, turn: Turn) -> Reply | None:
        is_running = self._event.is_subagent_running()
        if is_running or (is_running is None and turn.subagents):
            turn.phase = "awaiting_subagent"
            # An agent that lists its sub-agents also starts a new turn when they end.
            return None if is_running else messages.subagent_running()

        changed, results = self._changed_trees(turn), dict[str, Result]()
        for top, base, fingerprint in changed:
            results |= {
                name: result
                for name, result in self._results(turn.options, top, base, fingerprint).items()
                if name not in results or results[name].status == "passed"
            }
        changed_tree = " ".join(fingerprint for *_, fingerprint in changed) or None
        gaps = self._record_stop(turn, changed_tree, results)
        # The agent cannot be expected to repair a check that times out.
        can_repair = any(name == PLAN or results[name].status == "failed" for name in gaps)
        reply: Reply | None
        if can_repair and turn.blocks < turn.options.max_blocks:
            turn.phase, turn.blocks = "repairing", turn.blocks + 1
            reply = messages.block(turn, gaps, results)
        else:
            turn.phase = "ended"
            reply = messages.unverified(turn, gaps, results) if gaps else None
        self._report(turn)
        return reply

    def _changed_trees(self, turn: Turn) -> list[tuple[str, str, str]]:
        """Returns the top, base commit and fingerprint of each working tree that owes checks: the
        one at the prompt, and another worktree to which the agent has moved."""
        top, changed = self._top(turn), []
        if tree.find_top(turn.top) == turn.top and (now := self._change_since_prompt(turn)):
            changed.append((turn.top, turn.base, now))
        if top != turn.top and tree.has_changed_since(top, base := tree.head(top), turn.started_at):
            changed.append((top, base, tree.fingerprint(top, base)))
        return changed

    def _change_since_prompt(self, turn: Turn) -> str | None:
        """Returns the working tree's fingerprint if the turn owes checks on it."""
        now = tree.fingerprint(turn.top, turn.base, turn.started_at)
        if turn.may_have_written:
            return now if now != turn.tree or turn.follows_unchecked_work else None
        # This session only read, so a change while another session was writing is the other's.
        is_anothers = turn.tree and not turn.stops and last_write(turn.top) > turn.started_at
        return None if now == turn.tree or is_anothers else now

    def _results(
        self, options: Options, top: str, base: str, fingerprint: str
    ) -> dict[str, Result]:
        """Runs each check that has no result for this state of the tree."""
        known, results, has_run = self._session.results, {}, False
        for name, command in options.checks.items():
            if not (result := known.get(f"{fingerprint} {command}")):
                from otelquorum.hook.run_checks import run_check

                result, has_run = run_check(command, top, options.timeout), True
            results[name] = result
        self._has_run_check |= has_run
        # A check may leave files of its own. After any other edit, as by a formatter or another
        # session, the results are not those of the tree as it is now.
        if has_run and tree.differ_only_in_new_files(
            fingerprint, after := tree.fingerprint(top, base)
        ):
            known |= {f"{after} {options.checks[name]}": each for name, each in results.items()}
            self._session.results = dict(list(known.items())[-_RESULTS_KEPT:])
        return results

    def _record_stop(
        self, turn: Turn, changed_tree: str | None, results: dict[str, Result]
    ) -> list[str]:
        """Adds this attempt to the turn's run, and returns the branches that it still owes."""
        at = max(time.time_ns(), (turn.stops[-1].at if turn.stops else turn.started_at) + 1)
        passed = {name: result.status == "passed" for name, result in results.items()}
        is_plan_done = not turn.open_items or self._event.is_planning
        turn.stops[_STOPS_KEPT:] = [Stop(at, changed_tree, passed, is_plan_done)]
        if self._has_run_check:
            from otelquorum.hook import turn_run

            return turn_run.gaps(turn)
        # No result is new, and the verdict code would take longer to load than all else here.
        return [name for name, is_met in {PLAN: is_plan_done, **passed}.items() if not is_met]

    def _report(self, turn: Turn) -> None:
        """Sends the turn to the daemon. Unless checks have made the user wait anyway, it leaves
        that to a background process."""
        if not turn.options.report:
            return
        service = AGENTS[self._agent].service
        if self._has_run_check:
            from otelquorum.hook import turn_run

            turn_run.export(turn, service)
            return
        with suppress(OSError):
            sender = subprocess.Popen(
                [sys.executable, "-P", "-m", "otelquorum.hook.turn_run", service],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            assert sender.stdin
            with sender.stdin:
                pickle.dump(turn, sender.stdin)
            os.setpriority(os.PRIO_PROCESS, sender.pid, 10)
