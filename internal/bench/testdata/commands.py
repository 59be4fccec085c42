"""The fastest scripts that we could write in place of `leakloop analyze`, in Numba and PyTorch.

Usage: commands.py FOLDER

For each line TYPE TRACES SAMPLES JOB... of its input, it writes a set to FOLDER and prints, as JSON,
each job's fastest script with its seconds and its peak on byte 0.
Times run from opening the files, which are mapped, to the result. They leave out starting Python and compiling.
The scripts may round to float32, check nothing, and work out no threshold.
"""
import json
import os
import sys
import time

import numba
import numpy as np
import torch

WEIGHT = np.array([bin(i).count("1") for i in range(256)], np.uint8)
compiled = numba.njit(parallel=True, fastmath=True, cache=True)


def make_sbox():
    power = [1]
    for _ in range(254):
        power.append(power[-1] ^ power[-1] << 1 ^ (power[-1] >> 7) * 0x11B)
    inverse = np.zeros(256, int)
    inverse[power] = [power[-i] for i in range(255)]
    spread = inverse ^ inverse << 1 ^ inverse << 2 ^ inverse << 3 ^ inverse << 4
    return ((spread ^ spread >> 8 ^ 0x63) & 0xFF).astype(np.uint8)


SBOX = make_sbox()
LEAK = WEIGHT[SBOX]  # under the key of zeros


def write_set(folder, dtype, traces, samples):
    """Uniform noise. Byte 0 and the group show at sample 7, and byte 0 under a mask at samples 3 and 11."""
    rng = np.random.default_rng(1)
    plain, group = rng.integers(256, size=(traces, 16), dtype=np.uint8), rng.integers(2, size=traces, dtype=np.uint8)
    mask = rng.integers(256, size=traces, dtype=np.uint8)
    x = rng.integers(-20, 20, size=(traces, samples), dtype=np.int8)
    x[:, 7] += 8 * LEAK[plain[:, 0]] + 16 * group
    x[:, 3] += 12 * WEIGHT[mask]
    x[:, 11] += 12 * WEIGHT[mask ^ SBOX[plain[:, 0]]]
    x = x.astype(dtype)
    if x.dtype.kind == "f":
        x *= 0.0123
    for name, a in dict(traces=x, plaintext=plain, group=group).items():
        np.save(f"{folder}/{name}.npy", a)
    os.sync()  # or the system writes them out while something is timed


@compiled
def class_statistic(x, labels, counts, zero, predictions):
    """The SNR of each label or, given predictions by guess and class, each guess's largest correlation."""
    samples = x.shape[1]
    width = min(256, (samples + 1) // 2)
    tiles = (samples + width - 1) // width
    snr, peaks = np.zeros((len(labels), samples)), np.zeros((tiles, len(labels), 256))
    for t in numba.prange(tiles):
        lo, hi = t * width, min(samples, t * width + width)
        n, w = len(x), hi - lo
        sums, squares = np.zeros(counts.shape + (w,), zero.dtype), np.zeros(w)
        block = np.empty((min(n, 512), w), zero.dtype)
        for first in range(0, n, len(block)):
            rows = min(len(block), n - first)
            for i in range(rows):
                source, row = x[first + i][lo:hi], block[i]
                for j in range(w):
                    row[j] = source[j]
                    squares[j] += row[j] * row[j]
            for v in range(len(labels)):
                for i in range(rows):
                    c = labels[v, first + i]
                    for j in range(w):
                        sums[v, c, j] += block[i, j]
        mean = np.zeros(w)
        for c in range(counts.shape[1]):
            for j in range(w):
                mean[j] += sums[0, c, j] / n
        variation = squares - n * mean * mean
        scale, excess = (variation**-0.5).astype(np.float32), np.empty((counts.shape[1], w), np.float32)
        for v in range(len(labels)):
            between = np.zeros(w)
            for c in range(counts.shape[1]):
                size = counts[v, c]
                share = 1 / max(1, size)
                for j in range(w):
                    d = sums[v, c, j] - size * mean[j]
                    excess[c, j] = d * scale[j]
                    between[j] += d * d * share
            snr[v, lo:hi] = between / (variation - between)
            if len(predictions):
                r = predictions[v] @ excess
                for guess in range(256):
                    bits, peak = r[guess].view(np.int32), np.int32(0)  # an integer maximum is vectorized
                    for j in range(w):
                        peak = max(peak, np.int32(bits[j] & 0x7FFFFFFF))
                    peaks[t, v, guess] = peak
    return snr, peaks


def by_class(x, labels, classes, predict=None):
    labels = np.ascontiguousarray(labels.T)
    counts = np.stack([np.bincount(label, minlength=classes) for label in labels])
    predictions = predict(counts) if predict else np.zeros((0, 256, 256), np.float32)
    return class_statistic(x, labels, counts, np.zeros(1, np.int32 if x.dtype.kind == "i" else np.float32), predictions)


def snr_numba(x, plain, _):
    return by_class(x, LEAK[plain], 9)[0][0].max()


def snr_id_numba(x, plain, _):
    return by_class(x, plain, 256)[0][0].max()


def cpa_numba(x, plain, _):
    def predict(counts):
        h = LEAK[np.arange(256)[:, None] ^ np.arange(256)].astype(np.float32)
        h = h - (counts @ h / len(x)).astype(np.float32)[:, :, None]
        return h / np.sqrt((h * h * counts[:, None].astype(np.float32)).sum(2, keepdims=True))

    return by_class(x, plain, 256, predict)[1][:, 0].max().astype(np.int32).view(np.float32)


def snr_torch(x, plain, _):
    """The class sums as a matrix product."""
    classes, curves = torch.from_numpy(LEAK[plain] + 9 * np.arange(16)), []
    counts = classes.flatten().bincount(minlength=144).view(16, 9, 1)
    for lo in range(0, x.shape[1], 8192):
        part, sums, squares = x[:, lo:lo + 8192], 0, 0
        step = 4_000_000 // (part.shape[1] + 144)
        for i in range(0, len(x), step):
            block = torch.from_numpy(part[i:i + step]).float()
            member = torch.zeros(len(block), 144).scatter_(1, classes[i:i + step], 1.0)
            sums, squares = sums + member.T @ block, squares + (block * block).sum(0)
        centre = sums[:9].sum(0) ** 2 / len(x)
        between = (sums.view(16, 9, -1) ** 2 / counts.clamp(min=1)).sum(1) - centre
        curves.append(between / (squares - centre - between))
    return torch.cat(curves, 1)[0].max()


@compiled
def power_sums(x, group):
    n, samples = x.shape
    sums = np.zeros((2, 2, 4, samples))
    for half in numba.prange(2):
        for lo in range(0, samples, 1024):
            hi = min(samples, lo + 1024)
            origin = x[0, lo:hi].astype(np.float64)
            for i in range(half * n // 2, (half + 1) * n // 2):
                s, row = sums[half, group[i]], x[i][lo:hi]
                s1, s2, s3, s4 = s[0][lo:hi], s[1][lo:hi], s[2][lo:hi], s[3][lo:hi]
                for j in range(hi - lo):
                    d = row[j] - origin[j]
                    square = d * d
                    s1[j] += d
                    s2[j] += square
                    s3[j] += square * d
                    s4[j] += square * square
    return sums


def ttest_numba(x, _, group):
    """Both orders."""
    n = np.bincount(group)[:, None]
    m1, m2, m3, m4 = power_sums(x, group).sum(0).transpose(1, 0, 2) / n
    square = m1 * m1
    variance = m2 - square
    fourth = m4 - 4 * m1 * m3 + square * (6 * m2 - 3 * square)
    t = [(a[0] - a[1]) / np.sqrt((v / (n - 1)).sum(0)) for a, v in ((m1, variance), (variance, fourth - variance * variance))]
    return np.abs(t[0]).max()


def pairs_torch(x, plain, labels):
    """The correlation of each centred product, over the upper triangle in blocks."""
    h = torch.from_numpy(LEAK[plain[:, :labels]]).float()
    h = (h - h.mean(0)) / h.std(0)
    x = torch.from_numpy(x).to(torch.float32, copy=True)
    x -= x.mean(0)
    squares, best, side = x * x, 0, min(256, x.shape[1] // 2)
    for lo in range(0, x.shape[1], side):
        sums = fourth = 0
        for i in range(0, len(x), 4096):
            b, bb = x[i:i + 4096, lo:], squares[i:i + 4096, lo:]
            weights = torch.cat([torch.ones(len(b), 1), h[i:i + 4096]], 1)
            sums = sums + (weights[:, :, None] * b[:, None, :side]).flatten(1).T @ b
            fourth = fourth + bb[:, :side].T @ bb
        sums = sums.view(1 + labels, *fourth.shape)
        best = max(best, (sums[1:].abs() * (fourth - sums[0] ** 2 / len(x)).rsqrt()).amax((1, 2))[0])
    return best


JOBS = {
    "snr": {"Numba": snr_numba, "PyTorch": snr_torch},
    "snr-id": {"Numba": snr_id_numba},
    "ttest": {"Numba": ttest_numba},
    "cpa": {"Numba": cpa_numba},
    "pairs-1": {"PyTorch": lambda x, plain, _: pairs_torch(x, plain, 1)},
    "pairs-16": {"PyTorch": lambda x, plain, _: pairs_torch(x, plain, 16)},
}


def measure(folder, name, script):
    def load():
        return [np.load(f"{folder}/{file}.npy", mmap_mode="c") for file in ("traces", "plaintext", "group")]

    def run():
        wall, cpu = time.perf_counter(), time.process_time()
        peak = script(*load())
        return dict(wall=time.perf_counter() - wall, cpu=time.process_time() - cpu, peak=float(peak), name=name)

    x, plain, group = load()
    with np.errstate(all="ignore"):  # compiles it
        script(np.ascontiguousarray(x[:16, :512]), plain[:16], group[:16])
    return min(run(), run(), key=lambda result: result["wall"])


def main(folder):
    print("{}", flush=True)  # ready
    for line in sys.stdin:
        dtype, traces, samples, *jobs = line.split()
        write_set(folder, dtype, int(traces), int(samples))
        print(json.dumps({
            job: min((measure(folder, *script) for script in JOBS[job].items()), key=lambda result: result["wall"])
            for job in jobs
        }), flush=True)


main(*sys.argv[1:])
