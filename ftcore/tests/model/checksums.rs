//! A program that repairs itself, for the ladder's top rung.
//!
//! Each rank holds one word, and the checksum rank holds minus their sum. A step multiplies every
//! word by the same factor, so the words always sum to zero.

use ftcore::{Error, Group, Job, Op, Phase, Result, Step, Value};

const STEPS: u64 = 6;
const FACTOR: u64 = 0x2545_f491_4f6c_dd1d;

/// Runs the program, which verifies its own words at the end.
pub fn run(job: &mut Job) -> Result<()> {
    let (me, ranks) = (job.rank().index() as u64, job.ranks() as u64);
    let first = if me < ranks { me + 1 } else { (ranks * (ranks + 1) / 2).wrapping_neg() };
    // The steps done and the word, which change together.
    let state: Value<[u64; 2]> = job.value("state", [0; 2])?;
    job.phases(STEPS, |step| match step.phase() {
        Phase::Setup => step.local_mut(&state).map(|mut state| *state = [0, first]),
        Phase::Step(index) => {
            step.gsync()?;
            catch_up(step, &state, index + 1)
        }
        Phase::Repair => repair(step, &state),
        Phase::Finish => {
            let expected = [STEPS, first.wrapping_mul(FACTOR.wrapping_pow(STEPS as u32))];
            let found = *step.local(&state)?;
            step.verify(found == expected, format!("rank {me} ended with {found:?}"));
            Ok(())
        }
    })
}

fn repair(step: &mut Step, state: &Value<[u64; 2]>) -> Result<()> {
    let &[lost] = step.lost() else {
        return Err(Error::beyond_repair("one checksum rebuilds one rank"));
    };
    let survivor = lost != step.rank();
    let mut done = [if survivor { step.local(state)?[0] } else { 0 }];
    step.all_reduce(&Group::all(), &mut done, Op::Max)?;
    catch_up(step, state, done[0])?;
    let mut sum = [if survivor { step.local(state)?[1] } else { 0 }];
    step.all_reduce(&Group::all(), &mut sum, Op::Sum)?;
    if !survivor {
        *step.local_mut(state)? = [done[0], sum[0].wrapping_neg()];
    }
    step.resume_at(done[0]);
    Ok(())
}

fn catch_up(step: &Step, state: &Value<[u64; 2]>, steps: u64) -> Result<()> {
    let mut state = step.local_mut(state)?;
    let [done, word] = *state;
    *state = [steps, word.wrapping_mul(FACTOR.wrapping_pow(steps.saturating_sub(done) as u32))];
    Ok(())
}
