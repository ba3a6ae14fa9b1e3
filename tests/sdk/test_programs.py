"""Whole programs, each in a process of its own that exits at once."""

import socket
import subprocess

import pytest

from tests.support.helpers import ending, execute, free_port, unique

WHOLE_RUN = """
with review(enforce="enforce" in sys.argv) as run:
    deliver(run, "a")
    deliver(run, "b")
print("the agent finished")
"""


@pytest.mark.parametrize("environment", [{}, {"OTEL_SDK_DISABLED": "true"}], ids=str)
def test_an_app_with_no_tracing(play, environment):
    run, result = play(WHOLE_RUN, **environment)
    assert (run["state"], result.stderr) == ("complete", "")


def test_an_app_that_samples_and_cuts_its_spans(play, one_daemon):
    workflow = unique("workflow")
    play(
        f"""
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        provider = TracerProvider()
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        trace.set_tracer_provider(provider)
        for _ in range(300):
            with otelquorum.run("{workflow}", ["a"], timeout="1m") as run, run.branch("a") as a:
                trace.get_current_span().set_attributes({{f"k{{n}}": n for n in range(130)}})
                a.result(1, check=True)
        """,
        OTEL_TRACES_SAMPLER="parentbased_traceidratio",
        OTEL_TRACES_SAMPLER_ARG="0.01",
        OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT="8",
        OTEL_EXPORTER_OTLP_ENDPOINT=one_daemon.url,
    )
    assert one_daemon.metric("runs", workflow=workflow, state="complete") == 300


def test_the_run_links_to_the_apps_own_trace(play):
    tracing = """
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

        def line(span):
            return f"{span.context.trace_id:032x} {span.name}\\n"

        trace.set_tracer_provider(provider := TracerProvider())
        provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(formatter=line)))
    """
    run, result = play(tracing, WHOLE_RUN)
    [trace_id] = run["trace_ids"]
    names = ("branch a", "branch b", "run review")
    assert result.stdout.splitlines()[:3] == [f"{trace_id} {name}" for name in names]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_branches_in_a_pool_whose_workers_are_terminated(play, method):
    run, _ = play(f"""
        import multiprocessing
        if __name__ == "__main__":
            multiprocessing.set_start_method("{method}")
            with review(enforce=True) as run, multiprocessing.Pool(2) as pool:
                pool.starmap(deliver, [(run, "a"), (run, "b")])
    """)
    assert (run["state"], len(run["receipts"])) == ("complete", 2)


def test_a_branch_in_another_program(play):
    run, _ = play("""
        import subprocess
        if len(sys.argv) > 2:
            deliver(otelquorum.join(RUN_ID), "b")
            os._exit(0)
        with review(enforce=True) as run:
            deliver(run, "a")
            subprocess.run([sys.executable, __file__, run.id, "child"], check=True)
    """)
    assert run["state"] == "complete"


def test_a_forked_child_that_exits_makes_no_claim(play):
    run, _ = play("""
        with review() as run:
            if os.fork() == 0:
                sys.exit()
            os.wait()
            otelquorum.flush()
            os._exit(0)
    """)
    assert (run["state"], run["claim"]) == ("waiting", None)


def test_a_run_in_an_exit_hook(play):
    run, _ = play("""
        import atexit

        @atexit.register
        def late():
            with review() as run:
                deliver(run, "a")

        otelquorum.flush()
    """)
    assert ending(run) == ("false_complete", "missing_required")


@pytest.mark.parametrize("flag", ["", "enforce"])
@pytest.mark.parametrize("daemon_is", ["absent", "silent", "no URL"])
def test_an_unreachable_daemon_never_breaks_the_agent(script, daemon_is, flag):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        ports = {"absent": free_port(), "silent": silent.getsockname()[1], "no URL": "port"}
        url = f"http://127.0.0.1:{ports[daemon_is]}"
        result = execute(*script(WHOLE_RUN), "r", flag, OTELQUORUM_URL=url)
    assert (result.returncode, result.stdout) == (0, "the agent finished\n")
    assert "4 facts that never reached the daemon" in result.stderr
    assert "Traceback" not in result.stderr


def test_facts_wait_for_a_daemon_that_starts_later(script, start):
    address = f"127.0.0.1:{free_port()}"
    configure = f"otelquorum.configure(url='{address}', token='secret')\n"
    command = script(configure, WHOLE_RUN, "sys.stdout.flush()\nassert otelquorum.flush(120)")
    with subprocess.Popen([*command, "r"], stdout=subprocess.PIPE, text=True) as agent:
        assert agent.stdout.readline() == "the agent finished\n"
        daemon = start(http=address, environment={"OTELQUORUM_TOKEN": "secret"})
    assert agent.returncode == 0
    assert "complete" in daemon.cli("runs", "show", "r", OTELQUORUM_TOKEN="secret").stdout


def test_importing_it_loads_no_server_code(play):
    _, result = play(WHOLE_RUN, "print(*sys.modules)")
    server = ("fastapi", "starlette", "uvicorn", "sqlalchemy", "alembic", "grpc", "psycopg")
    ours = [f"otelquorum.{part}" for part in ("daemon", "api", "store", "runs", "otlp", "cli")]
    assert "otelquorum.sdk" in result.stdout.split()
    assert set(result.stdout.split()).isdisjoint([*server, *ours])


def test_a_forked_worker_does_not_report_for_the_run_that_it_was_forked_in(play):
    run, result = play("""
        import multiprocessing

        @otelquorum.branch("a", check=bool)
        def work():
            return 1

        with review() as run, multiprocessing.get_context("fork").Pool(1) as pool:
            pool.apply(work)
    """)
    assert run["receipts"] == []
    assert "use run.branch()" in result.stderr
