"""Small stacks, forks and Ctrl-C. Each case has a process of its own."""

import pytest

# A chain of products, no two of them equal, which takes many seconds to compile.
SLOW = """
import os, signal, threading, time, numpy as np, tessel
def chain(length):
    steps = "".join(f"y{k + 1}[i,j] = tanh({k + 2} + sum[k] y{k}[i,k] * W[k,j])\\n" for k in range(length))
    return tessel.compile(f"op f(y0: f16[M, N], W: f16[N, N]) -> (y{length}: f16[M, N]) {{ {steps} }}", cache=False, device="sim").f
x = np.ones((512, 512), "f2")
signal.alarm(120)
"""


@pytest.mark.parametrize("device", ["sim", "ref"])
def test_a_long_sum_on_a_small_stack(python, device):
    script = f"""
import threading, numpy as np, tessel
threading.stack_size(1 << 17)
text = "op f(X: f32[N]) -> (Y: f32[N]) {{ Y[i] = " + "+".join(f"X[i] * {{k}}" for k in range(2000)) + " }}"
work = lambda: print(int(tessel.compile(text, cache=False, device="{device}")(np.ones(3, "f4"))[0]))
threading.Thread(target=work).start()"""
    assert python("-c", script) == "1999000\n"


def test_forks_while_another_thread_compiles_and_runs(python):
    script = """
import os, signal, threading, time, numpy as np, tessel
op = tessel.compile('import "nn.tsl"', cache=False, device="sim").softmax
x, is_done = np.zeros((2, 64), "f4"), False
def keep_busy():
    while not is_done:
        op(x)
threading.Thread(target=keep_busy).start()
for pause in (0.005, 0.01, 0.02, 0.03, 0.05, 0.1, 0.2):
    time.sleep(pause)
    if not os.fork():
        signal.alarm(60)
        os._exit(int(op(x)[0, 0] != 1 / 64))
statuses = {os.wait()[1] for _ in range(7)}
is_done = True
print(statuses)"""
    assert python("-c", script) == "{0}\n"


def test_forks_while_kernels_compile_on_several_threads(python):
    script = """
thread = threading.Thread(target=chain(12).prepare, args=(x, x))
thread.start()
statuses = set()
while thread.is_alive():
    if not os.fork():
        os._exit(0)
    statuses.add(os.wait()[1])
    thread.join(0.01)
print(statuses)"""
    assert python("-c", SLOW + script, TESSEL_THREADS="4") == "{0}\n"


def test_a_fork_does_not_wait_for_the_compilation(python):
    script = """
op = chain(400)
thread = threading.Thread(target=op.prepare, args=(x, x))
thread.start()
time.sleep(0.5)
if not os.fork():
    os._exit(0)
os.wait()
thread.join(0.2)
print(thread.is_alive(), flush=True)
os._exit(0)"""
    assert python("-c", SLOW + script) == "True\n"


def test_ctrl_c_ends_a_compilation(python, tmp_path):
    script = """
op = chain(400)
threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    op.options(cache=True).prepare(x, x)
except KeyboardInterrupt:
    print(os.listdir(os.environ["TESSEL_CACHE_DIR"]), chain(1)(x[:1, :2], x[:2, :2]).shape)"""
    assert python("-c", SLOW + script, TESSEL_CACHE_DIR=str(tmp_path)) == "[] (1, 2)\n"


def test_ctrl_c_ends_the_reference_evaluator(python):
    script = """
op = tessel.compile("op f(X: f32[N]) -> (Y: f32) { Y = sum[i, j, k] sin(X[i] + X[j] * X[k]) }", device="ref")
threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    op(np.ones(100_000, "f4"))
except KeyboardInterrupt:
    print("interrupted")"""
    assert python("-c", SLOW + script) == "interrupted\n"
