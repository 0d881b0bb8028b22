import io
import json
import math
from dataclasses import asdict
from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tqdm import std, tqdm

from autotune.errors import InputError
from autotune.probe.lines import LineSplitter
from autotune.probe.readers.custom import check_step_regex
from autotune.probe.readers.reader import LogReader, choose_format


def megatron(step, ms=250.0, stamp="", loss="2.500000E+00", tail=""):
    return (
        f" {stamp} iteration {step:8}/     900 | samples: 64 | elapsed time per iteration (ms): {ms} |"
        f" lm loss: {loss} | loss scale: 1.0 | grad norm: 0.700 | {tail}"
    )


def nemo(step, seconds=0.25):
    return (
        f"Training epoch 1, iteration 0/9 | reduced_train_loss: 2.5 | train_step_timing in s: {seconds} |"
        f" global_step: {step}"
    )


def titan(step, tps="12,345", loss=2.5, clock="10:00:00"):
    return (
        f"[titan] 2026-01-02 {clock},120 - root - INFO - step: {step:2}  loss: {loss:8.5f}  "
        f"grad_norm:  0.7000  memory:  1.00GiB(2.00%)  tps: {tps}  tflops: 1,001.50  mfu: N/A"
    )


def litgpt(batch, step, ms, last=True):
    mark = " (step)" * last
    return f"Epoch 1 | iter {batch} step {step} | loss train: 2.5, val: n/a | iter time: {ms} ms{mark}"


def mlperf(step, **stats):
    return ":::MLLOG " + json.dumps({"time_ms": step, "key": "tracked_stats", "value": stats})


def deepspeed(step):
    return (
        f"epoch=0/micro_step=8/global_step={step}, RunningAvgSamplesPerSec=9.0, CurrSamplesPerSec=40.5, Mem"
    )


def bar(done, total=50, rate=" 4.00it/s", title=""):
    return f"{title}{100 * done // total:3}%|██   | {done}/{total} [00:03<00:09, {rate}]"


FORMATS = {
    "megatron": (megatron, 0.25),
    "nemo": (nemo, 0.25),
    "torchtitan": (titan, 12345),
    "litgpt": (lambda step: litgpt(step, step, 250.0), 0.25),
    "mlperf": (lambda step: mlperf(step, train_step_time=0.25), 0.25),
    "nanogpt": (lambda step: f"iter {step}: loss 2.5000, time 250.00ms, mfu -100.00%", 0.25),
    "mmengine": (lambda step: f"Iter(train) [ {step}/90]  time: 0.2500  data_time: 0.0100  loss: 2.5", 0.25),
    "nanochat": (lambda step: f"step {step:05}/00090 (1.11%) | loss: 2.5 | lrm: 1.00 | dt: 250.00ms |", 0.25),
    "modded-nanogpt": (lambda step: f"step:{step}/90 train_time:{250 * step}ms step_avg:9.00ms", 0.25),
    "nanotron": (lambda step: f"iteration: {step} / 90 | time_per_iteration_ms: 1.25K | lm_loss: 2.5", 1.25),
    "maxtext": (lambda step: f"completed step: {step}, seconds: 0.250, total_weights: 64, loss: 2.500", 0.25),
    "automodel": (lambda step: f"step {step} | epoch 0 | loss 2.5 | tps 800.50(100.06/gpu) |", 800.5),
    "torchtune": (lambda step: f"Step {step} | loss:2.5 tokens_per_second_per_gpu:800.5 ", 800.5),
    "verl": (lambda step: f"step:{step} - timing_s/gen:9.0 - timing_s/step:np.float64(30.5)", 30.5),
    "levanter": (lambda step: f"Progress on:train {step}.00it/90.0it rate:4.0it/s remaining:00:20 ", 0.25),
    "deepspeed": (deepspeed, 40.5),
    "hf-trainer": (bar, 0.25),
    "lightning": (lambda step: bar(step, title="Epoch 0: "), 0.25),
}
PREFIXES = ["", " {}: ", "P1 {}: ", "[default{}]:", "(TrainWorker pid=4{}, ip=10.0.0.1) ", "node-{}: "]
PREFIXES += ["[1,{}]<stdout>:", "job-eval/0 [rank{}]:"]


def read(lines, pattern=None):
    reader = LogReader(pattern)
    return [sample for line in lines for sample in reader.feed(line)]


def column(name, lines, pattern=None):
    return [value for sample in read(lines, pattern) if (value := getattr(sample, name)) is not None]


@pytest.mark.parametrize("name", FORMATS)
def test_each_step_counts_once_behind_any_launcher(name):
    line, value = FORMATS[name]
    for prefix in PREFIXES:
        lines = [prefix.format(rank) + line(step) for step in (1, 2, 3) for rank in (0, 1)]
        assert [(sample.format, sample.value) for sample in read(lines)] == [(name, value)] * 3, prefix


@given(st.permutations([0, 1, 2] * 5), st.sampled_from(PREFIXES))
def test_ranks_may_arrive_in_any_order(order, prefix):
    lines = [prefix.format(rank) + titan(order[: i + 1].count(rank)) for i, rank in enumerate(order)]
    assert column("step", lines) == [1, 2, 3, 4, 5]


def test_steps_that_run_again_after_a_restart_count_again():
    assert column("step", map(nemo, [0, 1, 2, 1, 2, 3])) == [0, 1, 2, 1, 2, 3]
    assert column("step", [titan(1), titan(2), titan(1, clock="10:05:00")]) == [1, 2, 1]


def test_megatrons_second_record_is_freed_of_the_first_step():
    def run(second_ms, *clocks):
        stamps = [f"[2026-01-02 10:00:{clock}]" for clock in clocks]
        return column("seconds", map(megatron, (1, 2, 3), (9000, second_ms, 1000), stamps))

    assert run(5000, "09.100000", "10.100000", "11.100000") == [9, 1, 1]
    assert run(5000, "09.100000", "14.100000", "15.100000") == [9, 5, 1]
    assert run(5000, "09", "14", "15") == [9, 5, 1]


def test_megatrons_bad_numbers():
    (sample,) = read([megatron(1, loss="NAN", tail="number of nan iterations:   1 |")])
    assert math.isnan(sample.loss) and sample.wrong
    assert column("grad_norm", [megatron(1, tail="number of skipped iterations:   1 |")]) == []


def test_the_applications_finest_line_is_trusted():
    lines = ["Step Time : 0.25s GPU utilization: 1.0TFLOP/s/GPU", megatron(1), deepspeed(1), bar(1)]
    names = column("format", lines)
    assert choose_format(dict.fromkeys(names, 1)) == "megatron"
    assert choose_format({"megatron": 0, names[0]: 5}) == "megatron-bridge"
    assert choose_format({}) is None


def test_nemo_in_a_progress_bar():
    line = "Epoch 0: :  47%|██ | 7/15 [06:19<07:13, reduced_train_loss=2.50, global_step=6.000, "
    (sample,) = read([line + "train_step_timing in s=1.5e+2]"])
    assert (sample.format, sample.step, sample.seconds, sample.loss) == ("nemo", 6, 150, 2.5)


def test_torchtitans_loss_comes_from_the_last_pipeline_stage():
    lines = [titan(1, "100", -1), titan(1, "101", 3.0), titan(1).replace("step", "validate step")]
    assert (column("rate", lines), column("loss", lines)) == ([100], [3.0])


def test_a_nan_on_another_rank_is_not_merged_away():
    assert math.isnan(column("loss", [titan(1), titan(1, loss=math.nan)])[-1])


def test_litgpts_micro_batches_add_up_to_steps():
    tuning = [litgpt(1, 0, 100, False), litgpt(2, 1, 300), litgpt(3, 1, 200, False), litgpt(4, 2, 300)]
    assert column("seconds", tuning) == pytest.approx([0.4, 0.5])
    assert column("seconds", [litgpt(4, 1, 100), litgpt(8, 2, 200)]) == pytest.approx([0.4, 0.8])


def test_mlperfs_ways_to_report():
    lines = [
        mlperf(1, **{"train_step_timing in s": 2}),
        mlperf(2, throughput=8),
        mlperf(3, validation_time=9),
    ]
    assert [(sample.seconds, sample.rate) for sample in read(lines)] == [(2, None), (None, 8)]


def test_deepspeeds_pipeline_line():
    (sample,) = read(["steps: 3 loss: 2.5000 iter time (s): 0.500 samples/sec: 64.000"])
    assert (sample.step, sample.seconds, sample.value, sample.loss) == (3, 0.5, 64, 2.5)


def test_true_step_times_come_back_out_of_a_real_tqdm(monkeypatch):
    steps, now, screen = [40, 2, 2, 6, 2, 2], [0], io.StringIO()
    monkeypatch.setattr(std, "time", lambda: now[0])
    monkeypatch.setattr(tqdm, "monitor_interval", 0)
    list(tqdm(range(2), desc="Loading checkpoint shards", file=screen))
    with tqdm(total=len(steps), file=screen) as training:
        for index, seconds in enumerate(steps):
            now[0] += seconds
            training.update()
            if index == 2:
                tqdm(total=99, initial=7, file=screen, leave=False).close()
    lines = LineSplitter().feed(screen.getvalue().encode())
    assert column("seconds", lines) == pytest.approx(steps, abs=0.03)


LIGHTNING_BAR = "{l_bar}{bar}| {n_fmt}/{total_fmt} [{elapsed}<{remaining}, {rate_noinv_fmt}{postfix}]"


def drawn(done, seconds, total=900, title="Epoch 0", **options):
    return tqdm.format_meter(done, total, done * seconds, prefix=title, **options)


@pytest.mark.parametrize("seconds", [0.5, 7.3, 41, 260])
@pytest.mark.parametrize("total", [900, None])
@pytest.mark.parametrize("look", [{"bar_format": LIGHTNING_BAR}, {}, {"ncols": 0}, {"ascii": True}])
def test_any_bar_that_tqdm_draws_gives_the_step_time(seconds, total, look):
    lines = [drawn(done, seconds, total, **look) for done in range(20, 24)]
    assert column("seconds", lines) == pytest.approx([seconds] * 4, rel=0.01)
    assert not read(line.replace("Epoch 0", "Validation") for line in lines)


def test_a_resumed_epoch_keeps_its_rate_and_a_bare_counter_is_not_training():
    assert column("seconds", [drawn(510, 0.4, initial=500, bar_format=LIGHTNING_BAR)]) == [20]
    assert not read([drawn(5, 1, None, "")])


@pytest.mark.parametrize(
    ("name", "shown", "diverged"),
    [
        ("train_loss_step", "2.310 nan.0 nan.0", True),
        ("train/loss", "2.310 inf.0 inf.0", True),
        ("v_num=0, loss", "nan.0 nan.0", True),
        ("loss", "2.31 nan 2.29 nan 2.28", False),
        ("val_loss", "2.310 nan.0 nan.0 nan.0", False),
        ("loss", "nan nan nan 2.31", False),
    ],
)
def test_a_loss_in_the_bar_counts_once_it_stays_nan(name, shown, diverged):
    postfixes = [f"{name}={value}, v_num=0" for value in shown.split()]
    once = [drawn(done, 1, postfix=text) for done, text in enumerate(postfixes, 1)]
    twice = [drawn(n + late, 1, postfix=text) for n, text in enumerate(postfixes, 1) for late in (0, 1)]
    for lines in (once, twice):
        losses = column("loss", lines)
        assert bool(losses) == diverged and not any(map(math.isfinite, losses))


def test_mmengine_counts_across_epochs_and_skips_validation():
    lines = [
        "mmengine - INFO - Epoch(train)  [2][ 10/800]  time: 0.6  data_time: 0.1  kd.loss: 9.0  loss: 2.5",
        "mmengine - INFO - Epoch(val) [2][10/50]  eta: 0:00:01  time: 0.1  data_time: 0.1",
        "mmdet - INFO - Epoch [2][20/800]\tlr: 1e-03, time: 0.7, data_time: 0.1, loss: 2.4",
    ]
    assert [(s.step, s.seconds, s.loss) for s in read(lines)] == [(810, 0.6, 2.5), (820, 0.7, 2.4)]


@pytest.mark.parametrize(("loss", "rate"), [("CrossEntropyLoss", "batches_per_second"), ("CE loss", "BPS")])
def test_olmos_block(loss, rate):
    figures = [f"train/{loss}=2.500", f"throughput/device/{rate}=0.2500", "throughput/device/BPS (avg)=9.0"]
    lines = [line for step in (2, 2, 3) for line in (f"INFO [step={step}/50,epoch=1]", *figures)]
    assert (column("seconds", lines), column("loss", lines)) == ([4, 4], [2.5, 2.5])


@pytest.mark.parametrize(
    ("line", "read_as"),
    [
        (
            "step 00007 (3.10%) | loss: 2.5 | lrm: 1.00 | dt: 80.00ms | total time: 9.00m",
            (0.08, "seconds", 2.5),
        ),
        ("step     7 | loss: 2.5 | lr 1e-4 | norm: 0.3 | dt: 80.00ms | tok/sec: 9.0", (0.08, "seconds", 2.5)),
        ("iteration: 7 / 9 | elapsed_time_per_iteration_ms: 812 | lm_loss: 2.5", (0.812, "seconds", None)),
        (
            "iteration: 7 / 9 | elapsed_time_per_iteration_ms: 1.2M | lm_loss: inf",
            (1200, "seconds", math.inf),
        ),
        ("iteration: 7 / 9 | elapsed_time_per_iteration_ms: 1,2K | lm_loss: 2.5", None),
        ("completed step: 7, seconds: 1.500, lm_loss: 9.000, loss: 2.500", (1.5, "seconds", 2.5)),
        ("completed profiler activation/deactivation step: 7, total_weights: 64, loss: 2.500", None),
        ("step 7 | epoch 0 | loss 2.5 | mem: 9.00 GiB | tps 81.25", (81.25, "tokens_per_second", 2.5)),
        ("step  7 | epoch 0 | loss 2.5 | tps 81.25/gpu  |", (81.25, "tokens_per_second_per_device", 2.5)),
        ("step 7 | epoch 0 | loss 2.5 | mem 9.00 GiB | time 1.50s", (1.5, "seconds", 2.5)),
        ("[val] step 7 | epoch 0 | loss 9.0 | lr 1.00e-05 | num_label_tokens 64", None),
        (
            '{"step": 7, "loss": 2.5, "tokens_per_second_per_gpu": 81.5}',
            (81.5, "tokens_per_second_per_device", 2.5),
        ),
        ("Step 7 | val_loss:9.0 ", None),
        ("step:7 - train/loss:2.5 - train/lr(1e-3):0.1 - train/time(s):1.5", (1.5, "seconds", 2.5)),
        ("step:7 - actor/pg_loss:0.01 - timing_s/step:1.2e3 - perf/throughput:9.0", (1200, "seconds", None)),
        ("step:7 - val-core/gsm8k/reward/mean@1:0.5", None),
        ("Progress on:eval 7.00it/9.00it rate:2.0s/it remaining:00:04 elapsed:00:14 postfix:loss=9.0", None),
        ("Progress on:train -/9 rate:- remaining:? elapsed:00:00 postfix:-", None),
        (
            "train   8%|█  | 7/90 [00:14<02:46,  2.00s/ba, loss/train/total=2.5]",
            (2, "seconds_smoothed", None),
        ),
    ],
)
def test_the_lines_of_other_releases_and_recipes(line, read_as):
    assert [(s.step, s.value, s.unit, s.loss) for s in read([line])] == ([(7, *read_as)] if read_as else [])


def test_modded_nanogpts_clock_may_be_set_back_and_stands_still_for_validation():
    marks = ["9/90 train_time:9000ms", "10/90 train_time:9200ms", "11/90 train_time:150ms"]
    marks += ["12/90 train_time:300ms", "12/90 val_loss:9.0 train_time:310ms", "22/90 train_time:1.900s"]
    lines = [f"step:{mark} step_avg:nanms" for mark in marks]
    assert (column("value", lines), column("loss", lines)) == ([0.2, 0.15, 0.16], [])


def swift(step, seconds, resumed_at, style):
    clock = f"{int(seconds // 3600)}h {int(seconds % 3600 // 60)}m {int(seconds % 60)}s"
    mean = seconds / (step - resumed_at)
    speeds = [{"train_speed(iter/s)": round(1 / mean, 6)}, {"train_speed(s/it)": round(mean, 6)}]
    speed = [*speeds, {"train_speed(s/it)": f"{mean:.4g}"}][style]
    shown = clock.removeprefix("0h ").removeprefix("0m ")
    return str({"loss": 2.5, "global_step/max_steps": f"{step}/9000", "elapsed_time": shown} | speed)


@settings(derandomize=True, max_examples=60)
@given(st.floats(0.2, 300), st.floats(0, 200), st.sampled_from([0, 3, 500]), st.integers(0, 2))
def test_ms_swifts_whole_seconds_never_give_a_far_wrong_step(step_s, warmup_s, resumed_at, style):
    lines = [swift(resumed_at + n, warmup_s + n * step_s, resumed_at, style) for n in range(2, 140)]
    times = column("value", lines)
    assert times and times == pytest.approx([step_s] * len(times), rel=0.2)
    assert fmean(times) == pytest.approx(step_s, rel=0.05)


def test_ms_swifts_quick_steps_are_timed_by_its_mean_speed():
    lines = [swift(n, 30 + n * 0.4, 0, style=1) for n in range(2, 12)]
    assert column("value", lines) == pytest.approx([0.4] * 9, abs=0.001)


def test_levanters_steps_are_timed_by_its_clock_since_its_rate_is_coarse():
    marks = (("1.00k", "15:00"), ("1.10k", "16:20"), ("1.20k", "17:40"))
    lines = [
        f"Progress on:train {done}it/9.00kit rate:1.2it/s remaining:? elapsed:{clock} postfix:loss=2.5"
        for done, clock in marks
    ]
    assert (column("seconds", lines), column("loss", lines)) == ([0.8, 0.8], [])


@pytest.mark.parametrize("heading", ["[batch={}/90]:", "[epoch=3][batch=1/2]:", "[token={}000/90000]:"])
def test_composers_block(heading):
    figures = ["loss/train/total: 2.5000", "throughput/batches_per_sec: 0.2500"]
    figures += ["throughput/device/batches_per_sec: 0.0312"]
    lines = [
        line
        for step in (5, 6)
        for line in (
            heading.format(step),
            f"\t Train time/batch: {step - 1}",
            *(f"\t Train {x}" for x in figures),
        )
    ]
    assert [(s.step, s.seconds) for s in read(lines) if s.value] == [(5, 4), (6, 4)]
    assert column("loss", lines) == [2.5, 2.5]


@pytest.mark.parametrize(
    ("shown", "diverged"), [("2.5 nan nan", True), ("inf inf", True), ("2.5 nan 2.4", False)]
)
def test_a_loss_in_the_bars_title(shown, diverged):
    lines = [drawn(n, 1, title=f"1|{n}|Loss: {loss}") for n, loss in enumerate(shown.split(), 1)]
    assert bool(column("loss", lines)) == diverged


def test_other_bars_are_not_training():
    before = [bar(1, 3, title="Batches: "), bar(1, 4, title="Loading weights: "), bar(5, 9, "900.00it/s")]
    training = [bar(0, 2, "?it/s"), bar(1, 2), bar(1, 7), "{'loss': 2.5, 'epoch': 1}", bar(2, 2), bar(1, 7)]
    assert column("total", before + training) == [9, 2, 2]


@pytest.mark.parametrize("text", ["{'loss': 2.5, 'grad_norm': inf, ", "{'loss': '2.5', 'grad_norm': 'inf', "])
def test_hugging_faces_metrics(text):
    samples = read([text + "'epoch': 0.1}", "{'eval_loss': 9.0, 'epoch': 0.1}"], r"took (\S+)")
    assert [(s.format, s.value, s.loss, s.grad_norm) for s in samples] == [
        (name, None, 2.5, math.inf) for name in ("hf-trainer", "regex")
    ]


HALF = "time algbw busbw #wrong"


@pytest.mark.parametrize(
    ("header", "row", "wrong"),
    [
        (f"redop root {HALF} {HALF}", "  float  sum -1 1.2e+03 5.0 8.75 0 9.0 5.1 8.9 0", False),
        (f"redop root {HALF} {HALF}", "  int8  none -1 1200 5.0 8.75 0 9.0 5.1 8.9 12", True),
        (f"{HALF} {HALF}".replace("#wrong", "error"), "  half 1200 5.0 8.75 2e-07 9.0 5.1 8.9 2e-07", False),
        (
            f"root {HALF} i_min i_max {HALF} timestamp",
            "  f8e4m3 0 1200 5 8.75 0 7 7 9 5 8 N/A 2026-01-02",
            False,
        ),
        (None, "  float  sum -1 1200 5.0 8.75 0 9.0 5.1 8.9 0", False),
        (None, "  float  sum 1200 5.0 8.75 N/A 9.0 5.1 8.9 N/A", False),
        (None, "  float  sum -1h:1:1 [0] NCCL INFO Channel 00\n 1200 5.0 8.75 0 9.0 5.1 8.9 0", False),
    ],
)
def test_nccl_tests_layouts(header, row, wrong):
    text = (f"# size count type {header}\n" if header else "") + f"   1024   256{row}"
    (sample,) = read(f"[1,0]<stdout>:{line}" for line in text.split("\n"))
    assert (sample.value, sample.seconds, sample.wrong) == (8.75, 0.0012, wrong)


def test_nccl_tests_verdict():
    footer = "# Out of bounds values : "
    assert column("wrong", [f"# size {HALF}", f"{footer}0 OK", f"{footer}2 FAILED"]) == [True]


@pytest.mark.parametrize(
    ("text", "loss"),
    [
        ("loss=1.25", 1.25),
        ("Loss: -inf", -math.inf),
        ("loss 2.5e-1", 0.25),
        ("val loss: 9.0, train_loss: 3", 3),
        ("loss=tensor(1.5, device='cuda:0')", 1.5),
        ("val_loss=9.0 loss scale: 4.0", None),
        ("the loss information", None),
    ],
)
def test_a_plain_loss_beside_the_users_pattern(text, loss):
    (sample,) = read([f"step 7 took 0.5. {text}"], r"took ([\d.]+)")
    assert (sample.format, sample.step, sample.seconds, sample.loss) == ("regex", 7, 0.5, loss)


def test_the_users_pattern():
    assert column("seconds", ["step 2", "step 2", "step x", "step 0", "step nan"], r"step (\S+)") == [2, 2]
    apart = ["step 1 loss=3.0", "step 1 took 0.5", "step 1 took 0.6", "step 2 took 0.5", "step 2 loss=2.0"]
    assert column("seconds", apart, r"took (\S+)") == [0.5, 0.5]
    assert column("loss", apart, r"took (\S+)") == [3, 2]
    assert column("format", [megatron(1)], r"norm: (\S+)") == ["megatron", "regex"]


@pytest.mark.parametrize(
    ("pattern", "fault"), [("(", "not a regular"), ("a", "0 groups"), ("(a)(b)", "2 groups")]
)
def test_a_bad_pattern_is_refused(pattern, fault):
    with pytest.raises(InputError, match=fault):
        check_step_regex(pattern)


@given(
    st.lists(
        st.tuples(st.sampled_from(list(FORMATS)), st.integers(0, 200), st.text("0.e-|:/ nai{", max_size=9))
    )
)
def test_garbled_lines_never_give_an_impossible_time(damage):
    lines = []
    for step, (name, cut, junk) in enumerate(damage):
        line = FORMATS[name][0](step)
        lines.append(line[:cut] + junk + line[cut + 2 :])
    for sample in read(lines, r"time\D*(\S+)"):
        json.dumps(asdict(sample))
        assert all(value is None or 0 < value < math.inf for value in (sample.seconds, sample.rate))
