//! What the race-free part of a program must compute: one rank after another, on plain vectors.

use ftcore::Op;

use crate::program::{Access, Action, Collective, Kind, Program, Scene, State, uneven};

/// Each rank's state after each step, and at last after it has read its whole window.
pub fn states(program: &Program) -> Vec<Vec<State>> {
    let mut model = Model {
        windows: vec![vec![0; program.words]; program.ranks],
        states: (0..program.ranks as u64).map(State).collect(),
    };
    let mut history = Vec::new();
    for scenes in &program.steps {
        for scene in scenes {
            model.scene(scene, program.words);
        }
        history.push(model.states.clone());
    }
    model.read_windows();
    history.push(model.states);
    history
}

struct Model {
    windows: Vec<Vec<u64>>,
    states: Vec<State>,
}

impl Model {
    fn scene(&mut self, scene: &Scene, words: usize) {
        match scene {
            Scene::Passive { actions, .. } => {
                for (rank, actions) in actions.iter().enumerate() {
                    actions.iter().for_each(|action| self.action(rank, action));
                }
            }
            Scene::Fence { accesses, .. } => self.epochs(accesses),
            Scene::Exposure { accesses, .. } => {
                self.epochs(accesses);
                self.read_windows();
            }
            Scene::Collective { kind, members, root, len } => {
                self.collective(*kind, members, *root, *len)
            }
            Scene::Resize { extra } => {
                for (window, state) in self.windows.iter_mut().zip(&mut self.states) {
                    let kept = window.len().min(words + extra);
                    window.truncate(kept);
                    window.extend(state.emit(words + extra - kept));
                }
            }
        }
    }

    fn action(&mut self, rank: usize, action: &Action) {
        match action {
            Action::Epoch(_, accesses) => self.epoch(rank, accesses),
            Action::Borrow(range) => {
                self.states[rank].rewrite(&mut self.windows[rank][range.clone()])
            }
            Action::Race(..) => {}
        }
    }

    fn epochs(&mut self, by_rank: &[Vec<Access>]) {
        for (rank, accesses) in by_rank.iter().enumerate() {
            self.epoch(rank, accesses);
        }
    }

    fn epoch(&mut self, origin: usize, accesses: &[Access]) {
        let mut fetched = Vec::new();
        for access in accesses {
            let (data, expected) = self.states[origin].operands(access);
            for (index, &word) in access.words.iter().enumerate() {
                let word = &mut self.windows[access.target][word];
                if !matches!(access.kind, Kind::Put | Kind::PutWith | Kind::Accumulate(_)) {
                    fetched.push(*word);
                }
                *word = match access.kind {
                    Kind::Put | Kind::PutWith => data[index],
                    Kind::CompareAndSwap if *word == expected[index] => data[index],
                    Kind::Get | Kind::CompareAndSwap => *word,
                    Kind::Accumulate(op) | Kind::GetAccumulate(op) | Kind::FetchAndOp(op) => {
                        combine(op, *word, data[index])
                    }
                };
            }
        }
        self.states[origin].absorb(&fetched);
    }

    fn collective(&mut self, kind: Collective, members: &[usize], root: usize, len: usize) {
        let sent: Vec<Vec<Vec<u64>>> = (members.iter())
            .map(|&from| {
                let state = &mut self.states[from];
                match kind {
                    Collective::AllToAll => {
                        members.iter().map(|&to| state.emit(uneven(len, from, to))).collect()
                    }
                    Collective::Gather | Collective::AllGather => {
                        vec![state.emit(uneven(len, from, root))]
                    }
                    _ => vec![state.emit(len)],
                }
            })
            .collect();
        let column = |to: usize| sent.iter().map(move |parts| parts[to].clone());
        for (position, &member) in members.iter().enumerate() {
            let received: Vec<Vec<u64>> = match kind {
                Collective::Barrier => Vec::new(),
                Collective::Gather | Collective::Reduce(_) if member != root => Vec::new(),
                Collective::Broadcast => sent[members.binary_search(&root).unwrap()].clone(),
                Collective::Gather | Collective::AllGather => column(0).collect(),
                Collective::AllToAll => column(position).collect(),
                Collective::Reduce(op) | Collective::AllReduce(op) => Vec::from_iter(
                    column(0)
                        .reduce(|a, b| a.iter().zip(b).map(|(&a, b)| combine(op, a, b)).collect()),
                ),
            };
            received.iter().for_each(|part| self.states[member].absorb(part));
        }
    }

    fn read_windows(&mut self) {
        for (state, window) in self.states.iter_mut().zip(&self.windows) {
            state.absorb(window);
        }
    }
}

fn combine(op: Op, old: u64, operand: u64) -> u64 {
    match op {
        Op::Sum => old.wrapping_add(operand),
        Op::Product => old.wrapping_mul(operand),
        Op::Min => old.min(operand),
        Op::Max => old.max(operand),
        Op::And => old & operand,
        Op::Or => old | operand,
        Op::Xor => old ^ operand,
        Op::Replace => operand,
        Op::Keep => old,
        _ => unreachable!("no program uses {op:?}"),
    }
}
