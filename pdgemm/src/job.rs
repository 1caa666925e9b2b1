//! One product as a whole job, a panel a step.

use ftcore::{Group, Job, Op, Phase, Result, Step};

use crate::code::Plans;
use crate::meter::{Activity, Meter};
use crate::problem::Problem;
use crate::process::Process;
use crate::scales::Scales;
use crate::{blas, corruption, output, repair, residual, source};

/// Computes and verifies C = αAB + βC. A step is one panel.
///
/// The job's result gets the relative `residual`, the number of `corrected` elements,
/// `encode_seconds`, `verify_seconds` and, unless messages are logged, `processor_seconds`. Under
/// `abft` the job needs [`Checksums::ranks`](crate::Checksums::ranks) checksum ranks. To multiply
/// within your own steps, use a [`Gemm`](crate::Gemm).
pub fn run(job: &mut Job, problem: &Problem) -> Result<()> {
    let layout = problem.layout_in(job)?;
    let process = Process::declare(job, layout, problem.alpha, problem.beta)?;
    let mut meter = Meter::new(job.protocol());
    blas::use_threads(job.threads());
    job.phases(layout.panels() as u64, |step| match step.phase() {
        Phase::Setup => set_up(step, &process, problem, &mut meter),
        Phase::Step(panel) => {
            meter.start(Activity::Multiply);
            step.start_timer();
            corruption::inject(step, &process)?;
            // The next panel travels while this one is multiplied.
            process.send_panel(step, panel as usize + 1)?;
            process.add_panel(step, panel as usize)
        }
        Phase::Repair => {
            meter.start(Activity::Multiply);
            step.start_timer();
            repair::repair(step, &process)
        }
        Phase::Finish => finish(step, &process, problem, &mut meter),
    })
}

fn set_up(step: &mut Step, process: &Process, problem: &Problem, meter: &mut Meter) -> Result<()> {
    meter.stop();
    source::load(step, process, problem.inputs())?;
    // Already zero, but writing it maps its pages.
    step.local_mut(&process.product)?.fill(0.0);
    step.gsync()?;

    meter.start(Activity::Verify);
    Scales::measure(step, process)?;
    let scales = Scales::load(step, process)?;
    residual::predict(step, process, &scales)?;
    if process.layout.parity > 0 {
        meter.start(Activity::Encode);
        Plans::encode(&process.layout)?.rebuild_input(step, process, &scales)?;
    }
    meter.stop();
    step.gsync()?;

    meter.start(Activity::Multiply);
    step.start_timer();
    process.send_panel(step, 0)
}

fn finish(step: &mut Step, process: &Process, problem: &Problem, meter: &mut Meter) -> Result<()> {
    step.stop_timer();
    meter.start(Activity::Verify);
    let shape = process.layout.shape;
    let (residual, limit) = corruption::correct_and_measure(step, process)?;
    let mut corrected = [step.local(&process.progress)?.corrected];
    step.all_reduce(&Group::all(), &mut corrected, Op::Sum)?;
    meter.stop();

    output::digest(step, process)?;
    if let Some(path) = problem.out.as_deref().filter(|_| residual <= limit) {
        output::write(step, process, path)?;
    }
    if step.rank().index() == 0 {
        let reason = if residual.is_finite() {
            format!("the residual is {residual:.1e}, and rounding explains only {limit:.1e}")
        } else {
            "the result is not finite: it overflows, or it was corrupted".to_owned()
        };
        step.verify(residual <= limit, reason);
        step.result("residual", residual);
        step.result("corrected", corrected[0]);
        step.work(2e-9 * shape.m as f64 * shape.n as f64 * shape.k as f64, "GFLOP/s");
    }
    meter.report(step)
}
