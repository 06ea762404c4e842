"""Real processes, forked from the warm test process so that each costs milliseconds."""

import multiprocessing
import os
import signal
import traceback
import warnings

context = multiprocessing.get_context("fork")


def die():
    os.kill(os.getpid(), signal.SIGKILL)


class Child:
    """Runs `function(*args)` in a forked process."""

    def __init__(self, function, *args):
        self._answers, sender = context.Pipe(duplex=False)
        self.process = context.Process(target=self._main, args=(sender, function, args))
        self.process.daemon = True
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of threads
            self.process.start()
        sender.close()

    @staticmethod
    def _main(sender, function, args):
        try:
            sender.send((function(*args), None))
        except BaseException:
            sender.send((None, traceback.format_exc()))

    def result(self):
        """What the function returned."""
        with self._answers:
            value, failure = self._answers.recv()
        self.process.join()
        assert failure is None, failure
        return value

    def wait_for_death(self):
        self.process.join()
        if self.process.exitcode != -signal.SIGKILL:
            raise AssertionError(f"it was not killed, and returned {self.result()!r}")
        self._answers.close()

    def kill(self):
        self.process.kill()
        self.wait_for_death()


def race(function, count=8):
    """The results of `function(number, start)` in each process; `start()` waits for the others."""
    barrier = context.Barrier(count, timeout=60)
    children = [Child(function, number, barrier.wait) for number in range(count)]
    return [child.result() for child in children]
