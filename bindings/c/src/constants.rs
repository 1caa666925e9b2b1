//! The header's numbers. They are plain integers, because C can pass any value for an enum.

#![allow(non_camel_case_types)]

use std::ffi::c_int;

/// A window, from `ftcore_win_allocate`.
pub type ftcore_win = c_int;
/// The type of a buffer's elements.
pub type ftcore_datatype = c_int;
/// How atomics and reductions combine values.
pub type ftcore_op = c_int;

/// The call did its work.
pub const FTCORE_SUCCESS: c_int = 0;
/// A mistake of the program's. The job ends with status 1.
pub const FTCORE_ERR_PROGRAM: c_int = 1;
/// Bad flags or input. The job ends with status 2.
pub const FTCORE_ERR_INPUT: c_int = 2;
/// The job is lost beyond recovery, and ends with status 3.
pub const FTCORE_ERR_LOST: c_int = 3;
/// A failure has cut the step short. Calls do nothing until the top of the loop, which recovers.
pub const FTCORE_FAILURE: c_int = 4;
/// From `ftcore_checkpoint_all`: every rank has stopped.
pub const FTCORE_FINISHED: c_int = 5;
/// Under `--holes error`: the call names a blank rank, and has done nothing. The job goes on.
pub const FTCORE_HOLE: c_int = 6;

/// A count of steps for a loop that only `ftcore_stop` ends.
pub const FTCORE_FOREVER: i64 = -1;
/// From `ftcore_phases`: the step before step 0.
pub const FTCORE_SETUP: i64 = -1;
/// From `ftcore_phases`: the step after the last.
pub const FTCORE_FINISH: i64 = -2;

/// No window.
pub const FTCORE_WIN_NULL: ftcore_win = 0;
/// An access, a lock or a flush with this rank does nothing.
pub const FTCORE_PROC_NULL: c_int = -2;
/// A lock that is held alone.
pub const FTCORE_LOCK_EXCLUSIVE: c_int = 1;
/// A lock that is held with other shared ones.
pub const FTCORE_LOCK_SHARED: c_int = 2;

/// An assertion: no conflicting lock is held, or the matching posts have been made.
pub const FTCORE_MODE_NOCHECK: c_int = 1;
/// An assertion: the fence completes no access.
pub const FTCORE_MODE_NOPRECEDE: c_int = 2;
/// An assertion: no put or atomic will change the window in this epoch.
pub const FTCORE_MODE_NOPUT: c_int = 4;
/// An assertion: the window has had no local store since the last synchronisation.
pub const FTCORE_MODE_NOSTORE: c_int = 8;
/// An assertion: no access follows the fence.
pub const FTCORE_MODE_NOSUCCEED: c_int = 16;

/// Bytes, whose only arithmetic is bitwise.
pub const FTCORE_BYTE: ftcore_datatype = 1;
/// `int32_t`.
pub const FTCORE_INT32_T: ftcore_datatype = 2;
/// `uint32_t`.
pub const FTCORE_UINT32_T: ftcore_datatype = 3;
/// `int64_t`.
pub const FTCORE_INT64_T: ftcore_datatype = 4;
/// `uint64_t`.
pub const FTCORE_UINT64_T: ftcore_datatype = 5;
/// `float`.
pub const FTCORE_FLOAT: ftcore_datatype = 6;
/// `double`.
pub const FTCORE_DOUBLE: ftcore_datatype = 7;
/// `int`.
pub const FTCORE_INT: ftcore_datatype = 2;
/// `long`.
pub const FTCORE_LONG: ftcore_datatype = 4;
/// `int8_t`.
pub const FTCORE_INT8_T: ftcore_datatype = 8;
/// `uint8_t`.
pub const FTCORE_UINT8_T: ftcore_datatype = 9;
/// `int16_t`.
pub const FTCORE_INT16_T: ftcore_datatype = 10;
/// `uint16_t`.
pub const FTCORE_UINT16_T: ftcore_datatype = 11;
/// `char`, as a signed number.
pub const FTCORE_CHAR: ftcore_datatype = 8;
/// `unsigned char`.
pub const FTCORE_UNSIGNED_CHAR: ftcore_datatype = 9;
/// `short`.
pub const FTCORE_SHORT: ftcore_datatype = 10;
/// `unsigned short`.
pub const FTCORE_UNSIGNED_SHORT: ftcore_datatype = 11;
/// `unsigned`.
pub const FTCORE_UNSIGNED: ftcore_datatype = 3;
/// `unsigned long`.
pub const FTCORE_UNSIGNED_LONG: ftcore_datatype = 5;
/// `long long`.
pub const FTCORE_LONG_LONG: ftcore_datatype = 4;
/// `unsigned long long`.
pub const FTCORE_UNSIGNED_LONG_LONG: ftcore_datatype = 5;
const _: () = assert!(size_of::<c_int>() == 4 && size_of::<std::ffi::c_long>() == 8);

/// The sum. Integers wrap around.
pub const FTCORE_SUM: ftcore_op = 101;
/// The product.
pub const FTCORE_PROD: ftcore_op = 102;
/// The smaller.
pub const FTCORE_MIN: ftcore_op = 103;
/// The larger.
pub const FTCORE_MAX: ftcore_op = 104;
/// Bitwise and.
pub const FTCORE_BAND: ftcore_op = 105;
/// Bitwise or.
pub const FTCORE_BOR: ftcore_op = 106;
/// Bitwise exclusive or.
pub const FTCORE_BXOR: ftcore_op = 107;
/// The new value.
pub const FTCORE_REPLACE: ftcore_op = 108;
/// The old value.
pub const FTCORE_NO_OP: ftcore_op = 109;
/// Logical and.
pub const FTCORE_LAND: ftcore_op = 110;
/// Logical or.
pub const FTCORE_LOR: ftcore_op = 111;
/// Logical exclusive or.
pub const FTCORE_LXOR: ftcore_op = 112;
