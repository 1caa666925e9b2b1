//! The program's groups. The host knows of one process only, so its handles are just names for them.

use std::cell::RefCell;
use std::rc::Rc;

use ahash::AHashMap;
use ftcore::messaging::Members;

use crate::host::*;

#[derive(Default)]
pub struct Groups(RefCell<AHashMap<usize, Rc<Members>>>);

impl Groups {
    pub fn get(&self, handle: MPI_Group) -> Outcome<Rc<Members>> {
        if handle == GROUP_EMPTY {
            return Ok(Members::new([]));
        }
        self.0.borrow().get(&handle.key()).cloned().ok_or(ERR_GROUP)
    }

    pub fn add(&self, members: Rc<Members>) -> Outcome<MPI_Group> {
        if members.is_empty() {
            return Ok(GROUP_EMPTY);
        }
        let (mut own, mut handle) = (GROUP_NULL, GROUP_NULL);
        // SAFETY: the pointers are to live locals. Each inclusion gives a new handle.
        unsafe {
            checked(ffi::PMPI_Comm_group(blank(), &mut own))?;
            let made = checked(ffi::PMPI_Group_incl(own, 1, &0, &mut handle));
            made.and(checked(ffi::PMPI_Group_free(&mut own)))?;
        }
        self.0.borrow_mut().insert(handle.key(), members);
        Ok(handle)
    }

    pub fn free(&self, handle: &mut MPI_Group) -> Outcome {
        if *handle == GROUP_EMPTY {
            *handle = GROUP_NULL;
            return Ok(());
        }
        self.0.borrow_mut().remove(&handle.key()).ok_or(ERR_GROUP)?;
        // SAFETY: `add` has made it.
        checked(unsafe { ffi::PMPI_Group_free(handle) })
    }
}
