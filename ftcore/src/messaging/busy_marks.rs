//! Notices a rank that can take no checkpoint at its marks, because something is always open there.

use ftcore_proto::control::ToSupervisor;

use super::endpoint::Endpoint;

/// After this many such marks in a row, the user is told.
const WARN_AFTER: u32 = 64;

/// After this many the supervisor is, at first. It doubles each time that a rank can stop after all.
const FIRST_REPORT_AFTER: u32 = 4;

pub(super) struct BusyMarks {
    in_a_row: u32,
    report_after: u32,
}

impl Default for BusyMarks {
    fn default() -> Self {
        Self { in_a_row: 0, report_after: FIRST_REPORT_AFTER }
    }
}

impl BusyMarks {
    /// Counts one mark.
    #[inline]
    pub fn count(&mut self, endpoint: &Endpoint, is_busy: bool) {
        if !is_busy {
            if std::mem::take(&mut self.in_a_row) >= self.report_after {
                self.report_after = self.report_after.saturating_mul(2);
                endpoint.announce(ToSupervisor::Busy(false));
            }
            return;
        }
        self.in_a_row = self.in_a_row.saturating_add(1);
        if self.in_a_row == self.report_after {
            endpoint.announce(ToSupervisor::Busy(true));
        }
        if self.in_a_row == WARN_AFTER {
            endpoint.announce(ToSupervisor::Warning(
                "no checkpoint is taken while a request, an epoch or a window that was made since the \
                 first ftcore_mark is open at the marks"
                    .into(),
            ));
        }
    }
}
