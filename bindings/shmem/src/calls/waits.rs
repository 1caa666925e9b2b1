//! Waits and tests on a variable of this PE.

use std::ffi::c_int;

use crate::entry::{wait, with};

const NOT_EQUAL: c_int = 1;

/// Gives a value once the comparison holds.
///
/// # Safety
/// `variable` is aligned.
unsafe fn condition<T: Copy + Ord>(
    call: &'static str,
    variable: *const T,
    comparison: c_int,
    value: T,
) -> impl Fn() -> Option<()> {
    // In the order of the `SHMEM_CMP_` constants.
    let all = [T::eq, T::ne, T::gt, T::ge, T::lt, T::le];
    let holds = with(call, |pe| {
        pe.require_symmetric(variable as usize, size_of::<T>());
        let found = all.get(comparison as usize).copied();
        found.unwrap_or_else(|| pe.fail(format_args!("{comparison} is no SHMEM_CMP_ constant")))
    });
    // SAFETY: it is aligned, and symmetric memory is never unmapped.
    move || holds(&unsafe { variable.read_volatile() }, &value).then_some(())
}

macro_rules! waits {
    ($name:literal, $type:ty) => {
        export!(["shmem", $name, "_wait_until"](variable: *const $type, comparison: c_int, value: $type),
            |call| wait(call, condition(call, variable, comparison, value)));
        export!(["shmem", $name, "_wait"](variable: *const $type, value: $type),
            |call| wait(call, condition(call, variable, NOT_EQUAL, value)));
    };
}

macro_rules! tests {
    ($name:literal, $type:ty) => {
        waits!($name, $type);
        export!(["shmem", $name, "_test"](variable: *const $type, comparison: c_int, value: $type) -> c_int, |call| {
            let ready = condition(call, variable, comparison, value);
            with(call, |pe| pe.await_variable(false, ready)).is_some().into()
        });
    };
}

for_types!(standard, tests);
for_types!(short, tests);
waits!("", i64);
