//! The program's communicators, and the host's handles that stand for them.

use std::cell::RefCell;
use std::ffi::c_int;
use std::rc::Rc;

use ahash::AHashMap;
use ftcore::Rank;
use ftcore::messaging::{Comm, Endpoint, Members, Tag};

use crate::host::*;
use crate::raise::Raise;

pub enum CommTopology {
    Cartesian {
        dims: Vec<c_int>,
        periods: Vec<bool>,
    },
    Graph {
        index: Vec<c_int>,
        edges: Vec<c_int>,
    },
    /// The sources and the destinations, each with a weight.
    Distributed {
        neighbors: [Vec<(c_int, c_int)>; 2],
        is_weighted: bool,
    },
}

#[derive(Clone)]
pub struct Communicator {
    pub comm: Comm,
    pub handle: MPI_Comm,
    pub topology: Option<Rc<CommTopology>>,
}

impl Communicator {
    pub fn rank(&self) -> c_int {
        self.comm.position as c_int
    }

    /// The rank that a point-to-point call names, or `None` for `MPI_PROC_NULL`.
    #[inline(always)]
    pub fn peer(&self, rank: c_int) -> Outcome<Option<Rank>> {
        let peer = || self.comm.peers().get(rank as usize).copied().ok_or(ERR_RANK);
        (rank != PROC_NULL).then(peer).transpose()
    }

    /// What a receive matches, or `None` for `MPI_PROC_NULL`.
    #[inline(always)]
    pub fn pattern(
        &self,
        source: c_int,
        tag: c_int,
    ) -> Outcome<Option<(Option<Rank>, Option<Tag>)>> {
        let tag = (tag != ANY_TAG).then(|| tag_of(tag)).transpose()?;
        if source == ANY_SOURCE {
            return Ok(Some((None, tag)));
        }
        Ok(self.peer(source)?.map(|from| (Some(from), tag)))
    }

    /// For a call that an intercommunicator does not have.
    pub fn intra(&self) -> Outcome<&Comm> {
        require(self.comm.remote.is_none(), ERR_COMM).map(|()| &self.comm)
    }
}

#[inline]
pub fn tag_of(tag: c_int) -> Outcome<Tag> {
    require(tag >= 0, ERR_TAG).map(|()| Tag(tag.into()))
}

pub struct Communicators {
    pub world: Rc<Communicator>,
    others: RefCell<AHashMap<usize, Rc<Communicator>>>,
}

impl Communicators {
    pub fn new(endpoint: &Rc<Endpoint>) -> Self {
        let make = |handle, context, members| {
            Rc::new(Communicator {
                comm: Comm::new(endpoint.clone(), context, members, None),
                handle,
                topology: None,
            })
        };
        let own = make(COMM_SELF, 2, Members::new([endpoint.rank()]));
        Self {
            world: make(COMM_WORLD, 1, Members::new((0..endpoint.ranks()).map(Rank::new))),
            others: AHashMap::from_iter([(COMM_SELF.key(), own)]).into(),
        }
    }

    #[inline(always)]
    pub fn get(&self, handle: MPI_Comm) -> Outcome<Rc<Communicator>> {
        if handle == COMM_WORLD {
            return Ok(self.world.clone());
        }
        self.others.borrow().get(&handle.key()).cloned().ok_or(ERR_COMM)
    }

    /// A handle with no attributes, and the error handler of `parent`.
    pub fn new_handle(&self, parent: MPI_Comm) -> Outcome<MPI_Comm> {
        let mut handler = parent.handler()?;
        // SAFETY: the handles are the host's, and the pointers are to live locals.
        unsafe {
            let made = out(|handle| ffi::PMPI_Comm_dup(blank(), handle));
            let made = made.and_then(|handle| {
                checked(ffi::PMPI_Comm_set_errhandler(handle, handler)).map(|()| handle)
            });
            checked(ffi::PMPI_Errhandler_free(&mut handler)).and(made)
        }
    }

    pub fn insert(&self, communicator: Communicator) -> MPI_Comm {
        let handle = communicator.handle;
        self.others.borrow_mut().insert(handle.key(), communicator.into());
        handle
    }

    /// The handle of a new communicator, or `MPI_COMM_NULL` for none.
    pub fn add(
        &self,
        parent: MPI_Comm,
        comm: Option<Comm>,
        topology: Option<CommTopology>,
    ) -> Outcome<MPI_Comm> {
        let Some(comm) = comm else { return Ok(COMM_NULL) };
        Ok(self.insert(Communicator {
            comm,
            handle: self.new_handle(parent)?,
            topology: topology.map(Rc::new),
        }))
    }

    /// The host may have given the handle to another thread's communicator already.
    pub fn remove(&self, handle: MPI_Comm, freed: &Rc<Communicator>) {
        let others = &mut *self.others.borrow_mut();
        if others.get(&handle.key()).is_some_and(|it| Rc::ptr_eq(it, freed)) {
            others.remove(&handle.key());
        }
    }
}
