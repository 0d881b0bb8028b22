"""A stored study as its report and its savings, for the length and the price of the real run."""

from dataclasses import replace

from autotune import files
from autotune.commands.so_far import stored_result
from autotune.errors import InputError
from autotune.presets.load import load_preset
from autotune.records.objective import DEFAULT_JOB_STEPS
from autotune.records.study import Request, Setup
from autotune.report.findings import Findings
from autotune.report.markdown import render_markdown
from autotune.report.page import render_html
from autotune.study.store import LiveStudy, Study


def with_real_run(setup: Setup, given: Request) -> Setup:
    """Return the setup with whichever of `--job-steps` and `--gpu-price` is given."""
    stored = setup.request
    measured = stored.job_steps or DEFAULT_JOB_STEPS
    if stored.objective == "job-time" and setup.calibration and given.job_steps not in (None, measured):
        raise InputError(
            f"This study measured the time of a job of {measured:,} steps, so --job-steps cannot change. "
            "Start another with --study."
        )
    job_steps, gpu_price = given.job_steps or stored.job_steps, given.gpu_price or stored.gpu_price
    return replace(setup, request=replace(stored, job_steps=job_steps, gpu_price=gpu_price))


def keep_real_run(study: LiveStudy, given: Request) -> None:
    """Store those two options, and bring the study's page up to date."""
    if study.setup and (setup := with_real_run(study.setup, given)) != study.setup:
        study.save(setup)
        if study.has_final_preset:
            files.write_text(study.report_path, report_of(study, given))


def findings_of(study: Study, given: Request) -> Findings:
    assert study.setup is not None
    setup = replace(with_real_run(study.setup, given), state=study.state)
    preset = load_preset(study.preset_path) if study.has_final_preset else None
    return Findings(setup, study.probes, preset, study.folder)


def report_of(study: Study, given: Request, short: bool = False) -> str:
    """Return the HTML page or, with `short`, the Markdown."""
    found = findings_of(study, given)
    settle_with = stored_result(study).settle_with if study.has_final_preset else None
    render = render_markdown if short else render_html
    return render(found.setup, found.probes, found.preset, study.folder, settle_with)
