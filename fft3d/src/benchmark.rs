//! NAS FT as a job: a heat equation solved in the spectrum.

use std::f64::consts::PI;

use ftcore::{Array, Error, Group, Inheritance, Job, Op, Phase, Protocol, Rank, Result, Step};
use num_complex::Complex64;

use crate::{Problem, Transform, starting_field};

/// The diffusion constant.
const ALPHA: f64 = 1e-6;
/// The points that a checksum adds up.
const SAMPLES: usize = 1024;

/// Runs the benchmark, one step for each iteration.
///
/// The job's result is `checksums`, and its digest covers the whole last field. It is verified
/// if the problem is one of the classes.
pub fn run(job: &mut Job, problem: Problem) -> Result<()> {
    problem.check(job.protocol())?;
    let transform = Transform::new(job, problem.size)?;
    let checksums = job.array("checksums", problem.iterations as usize)?;
    let mut benchmark = Benchmark { problem, transform, checksums };
    let old = job.inherit();
    job.phases(problem.iterations.into(), |step| match step.phase() {
        Phase::Setup => match &old {
            Some(old) => benchmark.inherit(step, old),
            None => benchmark.start(step),
        },
        Phase::Step(index) => benchmark.iterate(step, index as usize),
        Phase::Finish => benchmark.report(step),
        Phase::Repair => Err(Error::beyond_repair("fft3d keeps no checksums of its spectrum")),
    })
}

impl Problem {
    /// Refuses what [`run`] would refuse, without a job.
    pub fn check(&self, protocol: Protocol) -> Result<()> {
        if self.iterations == 0 {
            return Err(Error::input("fft3d needs at least one iteration"));
        }
        if protocol == Protocol::Abft {
            return Err(Error::input("fft3d cannot repair itself under abft: use --protocol log"));
        }
        Ok(())
    }
}

struct Benchmark {
    problem: Problem,
    transform: Transform,
    checksums: Array<[f64; 2]>,
}

impl Benchmark {
    fn start(&mut self, step: &mut Step) -> Result<()> {
        self.transform.warm_up(step)?;
        step.barrier(&Group::all())?;
        step.start_timer();
        let size = self.problem.size;
        self.transform.forward(step, |y, z, row| {
            starting_field((size.nx() * (y + size.ny() * z)) as u64, row);
        })
    }

    fn inherit(&self, step: &Step, old: &Inheritance) -> Result<()> {
        // Every rank has all the checksums.
        let donor = Rank::new(step.rank().index() * old.ranks() / step.ranks());
        step.local_mut(&self.checksums)?.copy_from_slice(&old.read(donor, "checksums")?);
        self.transform.inherit(step, old)
    }

    fn iterate(&mut self, step: &mut Step, index: usize) -> Result<()> {
        let size = self.problem.size;
        self.transform.evolve(step, |k| (-4.0 * ALPHA * PI * PI * k * k).exp())?;

        // Each sample comes from one rank and is zero on the others. So the reduction is exact,
        // and the sum after it has the same bits on any number of ranks.
        let points = (1..=SAMPLES).map(|j| [j % size.nx(), 3 * j % size.ny(), 5 * j % size.nz()]);
        let mut samples = self.transform.sample(step, points)?;
        step.close_with(bytemuck::cast_slice_mut::<_, f64>(&mut samples), Op::Sum)?;
        let checksum = samples.iter().sum::<Complex64>() / size.points() as f64;
        step.local_mut(&self.checksums)?[index] = [checksum.re, checksum.im];

        // The field is scratch and will be gone by the final phase.
        if index + 1 == self.problem.iterations as usize {
            step.stop_timer();
            let step = &*step;
            self.transform
                .visit_field(step, |y, z, row| step.digest((y + size.ny() * z) as u64, row))?;
        }
        Ok(())
    }

    fn report(&self, step: &Step) -> Result<()> {
        if step.rank().index() != 0 {
            return Ok(());
        }
        let checksums = step.local(&self.checksums)?;
        step.result("checksums", &checksums[..]);
        step.work(self.problem.mega_operations(), "Mop/s");
        match self.problem.class().map(|class| class.check(&checksums)) {
            Some(Ok(())) => step.verify(true, "the checksums are the published ones"),
            Some(Err(difference)) => step.verify(false, difference),
            None => {}
        }
        Ok(())
    }
}
