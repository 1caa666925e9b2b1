//! Runs a program on the library.

use ftcore::{At, Fetch, Group, Job, Phase, Rank, Result, Step, Value, Window};

use crate::program::{
    Access, Action, Collective, Completion, Kind, Pattern, Program, Scene, State, uneven,
};
use crate::races::Arena;

/// Runs `program`, printing each rank's state after each step and its races at the end.
/// `on_step` hears of every start of a step, whether or not it is a repeat.
pub fn run(job: &mut Job, program: &Program, on_step: impl Fn(usize)) -> Result<()> {
    let me = job.rank().index();
    let saved: Value<u64> = job.value("state", me as u64)?;
    let data = job.window("data", program.words)?;
    let arena = Arena::new(job)?;
    let count = program.steps.len() as u64;
    job.phases(count, |step| {
        let state = State(*step.local(&saved)?);
        let mut rank = Interpreter { me, data, arena, state, words: program.words };
        let index = match step.phase() {
            Phase::Setup | Phase::Repair => return Ok(()),
            Phase::Step(index) => {
                on_step(me);
                for scene in &program.steps[index as usize] {
                    rank.scene(step, scene)?;
                }
                // Local work may follow an early close.
                if index % 3 == 1 {
                    step.close()?;
                }
                index
            }
            Phase::Finish => {
                rank.state.absorb(&step.local(&data)?);
                arena.publish(step)?;
                count
            }
        };
        *step.local_mut(&saved)? = rank.state.0;
        step.print(state_line(index as usize, me, rank.state));
        Ok(())
    })
}

/// The line that a rank prints after a step.
pub fn state_line(step: usize, rank: usize, state: State) -> String {
    format!("step {step} rank {rank} state {:016x}", state.0)
}

struct Interpreter {
    me: usize,
    data: Window<u64>,
    arena: Arena,
    state: State,
    words: usize,
}

impl Interpreter {
    fn scene(&mut self, step: &mut Step, scene: &Scene) -> Result<()> {
        let me = self.me;
        match scene {
            Scene::Passive { actions, gsync } => {
                for action in &actions[me] {
                    self.action(step, action)?;
                }
                if *gsync { step.gsync() } else { step.barrier(&Group::all()) }
            }
            Scene::Fence { accesses, tickets } => {
                let fetches = self.issue(step, &accesses[me])?;
                match tickets[me] {
                    Some(target) => self.arena.draw_ticket(step, target, |step| step.gsync())?,
                    None => step.gsync()?,
                }
                self.absorb(step, fetches)
            }
            Scene::Exposure { targets, accesses } => {
                step.post(&group(
                    (0..targets.len()).filter(|&origin| targets[origin].contains(&me)),
                ))?;
                step.start(&group(targets[me].iter().copied()))?;
                let fetches = self.issue(step, &accesses[me])?;
                step.complete()?;
                self.absorb(step, fetches)?;
                step.wait()?;
                self.state.absorb(&step.local(&self.data)?);
                step.barrier(&Group::all())
            }
            Scene::Collective { members, .. } if !members.contains(&me) => Ok(()),
            Scene::Collective { kind, members, root, len } => {
                let received = self.collective(step, *kind, members, *root, *len)?;
                received.iter().for_each(|part| self.state.absorb(part));
                Ok(())
            }
            Scene::Resize { extra } => {
                let kept = step.local(&self.data)?.len().min(self.words + extra);
                step.resize(&self.data, self.words + extra)?;
                let fresh = self.state.emit(self.words + extra - kept);
                step.local_mut(&self.data)?[kept..].copy_from_slice(&fresh);
                Ok(())
            }
        }
    }

    fn action(&mut self, step: &mut Step, action: &Action) -> Result<()> {
        match action {
            Action::Epoch(completion, accesses) => self.epoch(step, *completion, accesses),
            Action::Borrow(range) => {
                self.state.rewrite(&mut step.local_mut(&self.data)?[range.clone()]);
                Ok(())
            }
            Action::Race(race, target) => self.arena.race(step, *race, *target),
        }
    }

    fn epoch(
        &mut self,
        step: &mut Step,
        completion: Completion,
        accesses: &[Access],
    ) -> Result<()> {
        let mut targets = accesses.iter().map(|access| Rank::new(access.target));
        let first = targets.clone().next().unwrap_or(step.rank());
        match completion {
            Completion::Lock(lock) => step.lock(&self.data, first, lock)?,
            Completion::LockAll => step.lock_all(&self.data)?,
            Completion::Flush | Completion::FlushAll => {}
        }
        let fetches = self.issue(step, accesses)?;
        match completion {
            Completion::Flush => targets.try_for_each(|target| step.flush(target))?,
            Completion::FlushAll => step.flush_all()?,
            Completion::Lock(_) => step.unlock(&self.data, first)?,
            Completion::LockAll => step.unlock_all(&self.data)?,
        }
        self.absorb(step, fetches)
    }

    fn issue(&mut self, step: &Step, accesses: &[Access]) -> Result<Vec<Fetch<u64>>> {
        let (window, mut fetches) = (&self.data, Vec::new());
        for access in accesses {
            let (data, expected) = self.state.operands(access);
            let (target, first, len) = (Rank::new(access.target), access.words[0], data.len());
            let starts: Vec<_>;
            let at = match access.pattern {
                Pattern::Contiguous => At::from(first),
                Pattern::Strided { block, stride } => At::strided(first, block, stride),
                Pattern::Indexed { block } => {
                    starts = access.words.iter().copied().step_by(block).collect();
                    At::indexed(&starts, block)
                }
            };
            match access.kind {
                Kind::Put => step.put(window, target, at, &data)?,
                Kind::PutWith => step.put_with(window, target, at, len, |first, piece| {
                    piece.copy_from_slice(&data[first..][..piece.len()]);
                })?,
                Kind::Accumulate(op) => step.accumulate(window, target, at, &data, op)?,
                Kind::Get => fetches.push(step.get(window, target, at, len)?),
                Kind::GetAccumulate(op) => {
                    fetches.push(step.get_accumulate(window, target, at, &data, op)?)
                }
                Kind::FetchAndOp(op) => {
                    fetches.push(step.fetch_and_op(window, target, first, data[0], op)?)
                }
                Kind::CompareAndSwap => {
                    fetches.push(step.compare_and_swap(window, target, at, &expected, &data)?)
                }
            }
        }
        Ok(fetches)
    }

    fn absorb(&mut self, step: &Step, fetches: Vec<Fetch<u64>>) -> Result<()> {
        let fetched: Result<Vec<_>> = fetches.into_iter().map(|fetch| step.take(fetch)).collect();
        self.state.absorb(&fetched?.concat());
        Ok(())
    }

    fn collective(
        &mut self,
        step: &mut Step,
        kind: Collective,
        members: &[usize],
        root: usize,
        len: usize,
    ) -> Result<Vec<Vec<u64>>> {
        let (me, state, group) = (self.me, &mut self.state, &group(members.iter().copied()));
        let (share, root) = (uneven(len, me, root), Rank::new(root));
        let mut words = match kind {
            Collective::AllToAll => {
                let parts: Vec<_> =
                    members.iter().map(|&to| state.emit(uneven(len, me, to))).collect();
                return step.all_to_all(group, &parts);
            }
            Collective::Gather => return step.gather(group, root, &state.emit(share)),
            Collective::AllGather => return step.all_gather(group, &state.emit(share)),
            _ => state.emit(len),
        };
        let receives = match kind {
            Collective::Broadcast => step.broadcast(group, root, &mut words).map(|()| true),
            Collective::Reduce(op) => {
                step.reduce(group, root, &mut words, op).map(|()| root.index() == me)
            }
            Collective::AllReduce(op) => step.all_reduce(group, &mut words, op).map(|()| true),
            _ => step.barrier(group).map(|()| false),
        }?;
        Ok(Vec::from_iter(receives.then_some(words)))
    }
}

fn group(ranks: impl Iterator<Item = usize>) -> Group {
    Group::new(ranks.map(Rank::new))
}
