//! How an image of the process gets into a checkpoint, and how a process goes on from one.
//!
//! A restored process comes back where the image was taken, in [`Job::store`]. It has the `Job` of the
//! image, and puts into that the driver which it had joined with.

use std::mem::{self, ManuallyDrop};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ftcore_proto::checkpoint::CheckpointDecision;
use ftcore_proto::control::ToSupervisor;
use ftcore_proto::error::{Error, Result};
use ftcore_proto::ids::StepId;
use ftcore_proto::rank::StoredImage;

use super::imager::{Continuation, Handover, Imager, RestoreFailure};
use super::job::Job;
use crate::driver::{Driver, SharedDriver};
use crate::engine;

fn rest_unless(has_worked: bool) {
    if !has_worked {
        std::thread::sleep(Duration::from_micros(100));
    }
}

impl Job {
    /// Lets the next checkpoint have an image of the process. False, after a word to the supervisor, if it cannot.
    pub(crate) fn prepare_image(&mut self) -> bool {
        let Some(imager) = self.imager.clone() else { return true };
        let size = imager.check();
        let mut driver = self.runtime.lock();
        let size = size.and_then(|size| driver.check_room_for_image(size).map(|()| size));
        driver.state.expect_image(*size.as_ref().unwrap_or(&0));
        self.has_image_due = size.is_ok();
        if let Err(why) = size {
            driver.state.put_off_image(why);
        }
        driver.flush();
        self.has_image_due
    }

    /// Begins a round. `None` if this rank has nothing to report of it, as a restored process has not.
    pub(super) fn store(
        &mut self,
        driver: &mut Driver,
        decision: &CheckpointDecision,
        boundary: StepId,
    ) -> Result<Option<StoredImage>> {
        let is_due = (self.has_image_due || self.plan.stops_anywhere())
            && driver.state.is_stored_in(decision);
        let Some(imager) = self.imager.clone().filter(|_| is_due) else {
            return driver.state.begin_round(decision, boundary, None);
        };
        // Those ranks are waited for with no progress, so they must have all that they need of this one.
        while imager.shares_memory() && driver.backlog() > 0 {
            rest_unless(driver.progress());
        }
        let mut unread = Some(driver.state.unread_messages());
        let (mut stored, mut restored) = (Ok(None), Ok(()));
        // Both closures reach it, one after the other.
        let at = std::ptr::from_mut(driver);
        let taken = imager.take(
            boundary,
            &mut |image| {
                // SAFETY: nothing else uses the driver meanwhile.
                stored = unsafe { &mut *at }.state.begin_round(decision, boundary, Some(image))
            },
            &mut |continuation| {
                let Continuation::Restored(Handover(new), may_go_on) = continuation else { return };
                let unread = unread.take().expect("a process is restored once");
                // SAFETY: as above. The new driver is never used or dropped where it was, and the old
                // one refers to what the old process had set apart.
                let driver = unsafe { &mut *at };
                // SAFETY: the same.
                restored = unsafe { self.take_over(driver, new, unread) };
                // A lost rank may need this one's parity before it can come to share memory again.
                while restored.is_ok() && driver.state.error().is_ok() {
                    match may_go_on(driver.state.generation()) {
                        Ok(true) => break,
                        Ok(false) => rest_unless(driver.progress()),
                        Err(why) => restored = Err(Error::lost(why)),
                    }
                }
            },
        );
        if let Err(why) = taken {
            driver.state.abandon_rung(format!("rank {}'s image failed, since {why}", self.rank));
        }
        restored.and(stored)
    }

    /// # Safety
    /// This process has just been restored, and `driver` is the image's.
    unsafe fn take_over(
        &mut self,
        driver: &mut Driver,
        new: SharedDriver,
        unread: ftcore_proto::rank::UnreadMessages,
    ) -> Result<()> {
        let new = ManuallyDrop::new(new);
        // SAFETY: the caller's conditions.
        let mut old =
            ManuallyDrop::new(mem::replace(driver, unsafe { std::ptr::read(&*new.lock()) }));
        mem::forget(mem::replace(&mut self.plan, Arc::clone(driver.state.plan())));
        mem::forget(self.data_path.replace(engine::choose(&driver.state, None)));
        self.restorations += 1;
        // SAFETY: the same.
        unsafe { driver.state.take_over(&mut old.state, unread) }
    }

    /// The process is to go on from a checkpoint. Returns if that has no image that it should turn into,
    /// or after a word to the supervisor if it cannot.
    pub(super) fn restore_image(&mut self) {
        let Some(imager) = self.imager.clone() else { return };
        let mut driver = self.runtime.lock();
        let has_image = driver.state.has_process_image() && driver.state.has_checkpoint();
        let failure = match imager.is_to_restore() {
            false if !self.plan.stops_anywhere() || !has_image => return,
            true if has_image => {
                let image = driver.state.process_image().ok_or(RestoreFailure::Damaged);
                match image.and_then(|image| imager.stage(&image)) {
                    Ok(become_it) => {
                        driver.flush();
                        drop(driver);
                        let why = become_it(Handover(self.runtime.driver.for_visitors()));
                        driver = self.runtime.lock();
                        RestoreFailure::Refused(why)
                    }
                    Err(failure) => failure,
                }
            }
            _ => {
                return driver
                    .state
                    .abandon_rung("the job has gone back to another checkpoint".into());
            }
        };
        match failure {
            RestoreFailure::Damaged => driver.state.report_damage(),
            RestoreFailure::Refused(why) => driver.state.refuse(ToSupervisor::ImageRefused(why)),
        }
    }

    pub(crate) fn has_imager(&self) -> bool {
        self.imager.is_some()
    }

    pub(crate) fn use_images(&mut self, imager: Option<Rc<dyn Imager>>) {
        self.imager = imager.filter(|_| self.plan.has_images());
    }
}
