"""A command in a process of its own, without the seconds that importing torch takes each time."""

import atexit
import multiprocessing
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SERVER = multiprocessing.get_context("forkserver")
SERVER.set_forkserver_preload(["asrpipe.training.assembly", "asrpipe.decoding.graph_decoder", "torch._dynamo"])


class ForkedCommand:
    """`asrpipe ARGUMENTS` in a new session, with what the tests use of a Popen. Its errors go to `stdout` too."""

    def __init__(self, arguments, prepare=None):
        reading, writing = SERVER.Pipe(duplex=False)
        self._process = SERVER.Process(target=_run, args=(arguments, dict(os.environ), writing, prepare))
        self._process.start()
        writing.close()
        self.pid = self._process.pid
        self.stdout = open(os.dup(reading.fileno()))  # noqa: SIM115
        assert self.stdout.readline() == "begun\n"

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        assert self.returncode is not None, "it is still running"
        return self.returncode

    def communicate(self, timeout=None):
        with ThreadPoolExecutor(1) as reader:
            output = reader.submit(self.stdout.read)
            try:
                self.wait(timeout)
                return output.result(timeout), None
            except (AssertionError, TimeoutError):
                os.killpg(self.pid, signal.SIGKILL)  # or the reader would wait for ever
                raise

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def terminate(self):
        self._process.terminate()

    def kill(self):
        self._process.kill()


def _run(arguments, environment, output, prepare):
    from asrpipe.cli import main

    os.setsid()
    os.chdir(Path(__file__).parent)
    os.environ.clear()
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # tests in the background ignore it
    for descriptor in (1, 2):
        os.dup2(output.fileno(), descriptor)
    output.close()
    sys.stdout, sys.stderr = (open(descriptor, "w", buffering=1, closefd=False) for descriptor in (1, 2))  # noqa: SIM115
    print("begun", flush=True)
    if prepare:
        prepare()
    status = main(arguments)
    atexit._run_exitfuncs()  # multiprocessing would skip them
    sys.exit(status)
