//! Puts, gets and atomics.

use std::ffi::{c_int, c_void};
use std::ptr::NonNull;
use std::rc::Rc;

use ftcore::Op;
use ftcore::messaging::{AccessBuffers, Arithmetic, Block, Memory, NumberType, Verb, Window};

use crate::data::Data;
use crate::flatten::FlatType;
use crate::host::*;
use crate::layer::Layer;
use crate::predefined::{arithmetic_of, is_predefined};
use crate::request::{Done, Operation};
use crate::shape::TypeShape;
use crate::trap::trap;
use crate::window::Win;

/// A rank, a displacement, a count and a datatype.
type Target = (c_int, MPI_Aint, isize, MPI_Datatype);

/// The blocks of the first `len` bytes.
fn first_bytes(blocks: &[Block], mut len: u64) -> Vec<Block> {
    let cut = |block: &Block| {
        let own = block.len.min(len);
        len -= own;
        (own > 0).then_some(Block { len: own, ..*block })
    };
    blocks.iter().filter_map(cut).collect()
}

/// What a target is to do for a call with this verb and operator, on elements of a predefined type.
#[inline(always)]
fn action(verb: Verb, op: MPI_Op, basic: MPI_Datatype) -> Outcome<(Verb, Arithmetic)> {
    // A target applies one access at a time, so any put or get is atomic.
    let plain = |verb| Ok((verb, Arithmetic::default()));
    match verb {
        _ if !verb.is_atomic() => plain(verb),
        _ if op == NO_OP => plain(Verb::GET),
        Verb::ACCUMULATE if op == REPLACE => plain(Verb::PUT),
        _ if op == REPLACE => Ok((verb, replacement(verb, basic)?)),
        _ => match arithmetic_of(op, basic)? {
            // The gap in an element would cut it into two blocks.
            Some(arithmetic) if basic != SHORT_INT => Ok((verb, arithmetic)),
            _ => Err(refuse(op)),
        },
    }
}

/// A swap needs only the size of an element, and a mere replacement works byte by byte.
#[inline]
fn replacement(verb: Verb, basic: MPI_Datatype) -> Outcome<Arithmetic> {
    let shape = TypeShape::of(basic)?;
    let number = match shape.size {
        2 => NumberType::U16,
        4 => NumberType::U32,
        8 => NumberType::U64,
        16 => NumberType::I128,
        size if size == 1 || verb != Verb::COMPARE_AND_SWAP => NumberType::U8,
        _ => return Err(ERR_TYPE),
    };
    Arithmetic::new(number, Op::Replace).ok_or(ERR_TYPE)
}

#[cold]
fn refuse(op: MPI_Op) -> c_int {
    if is_predefined(op) {
        trap("accumulates in MPI_SHORT_INT, or in a Fortran kind beyond double precision".into());
    }
    ERR_OP
}

/// One call's access, with its operands packed.
struct Access<'a> {
    name: &'static str,
    verb: Verb,
    op: MPI_Op,
    target: Target,
    operands: &'a [u8],
    result: Option<Data>,
}

impl Layer {
    /// Adds an access. That of a single word only waits for its flush, and so takes no call of the rank's.
    ///
    /// # Safety
    /// Its result's buffer is valid, and the program leaves it alone, until the access is complete.
    #[inline(always)]
    unsafe fn issue(&self, win: &Win, mut access: Access) -> Outcome {
        let Access { name, verb, op, target: (rank, displacement, count, datatype), .. } = access;
        let Some(target) = win.target(rank)? else { return Ok(()) };
        require(datatype != DATATYPE_NULL, ERR_TYPE).and(require(op != OP_NULL, ERR_OP))?;
        let (window, shape) = (&win.window, TypeShape::of(datatype)?);
        let start = window.position(target, displacement);
        let len = count_of(count)?.saturating_mul(shape.size);
        let result = match &mut access.result {
            None => Some(NonNull::from(&mut [][..])),
            Some(result) => result.in_place().and_then(|all| all.get_mut(..len)).map(NonNull::from),
        };
        let is_whole = access.operands.len() == len.saturating_mul(verb.operands());
        let is_only_read = op == NO_OP && verb.fetches();
        let Some(result) =
            result.filter(|_| shape.is_dense && len > 0 && (is_whole || is_only_read))
        else {
            let _call = self.call(name);
            // SAFETY: the conditions are the same.
            return unsafe { issue_blocks(window, (target, start), access) };
        };
        // SAFETY: the target is flushed before the access counts as complete.
        let buffers = unsafe { AccessBuffers::fetching(access.operands, result) };
        let what = action(verb, op, datatype)?;
        if self.is_amid_call.get() || !window.try_word(target, what, (start, len), &buffers) {
            let _call = self.call(name);
            window.access(target, what, (start, len), buffers);
        }
        Ok(())
    }

    /// The request of an access that has just been added.
    fn request_for(&self, win: Rc<Win>, rank: c_int) -> Outcome<MPI_Request> {
        let completion = win.target(rank)?.map(|target| win.window.start_completion(target));
        let operation = completion.map_or(Operation::Done(Done::empty()), |completion| {
            Operation::Access(win, completion)
        });
        Ok(self.requests.add(COMM_WORLD, operation))
    }
}

/// Adds an access with any datatypes. As in a send and its receive, the side that is written may be
/// the larger.
///
/// # Safety
/// As for [`Layer::issue`].
#[inline(never)]
unsafe fn issue_blocks(
    window: &Window,
    (target, start): (usize, usize),
    access: Access,
) -> Outcome {
    let Access { verb, op, target: (.., count, datatype), operands, result, .. } = access;
    let FlatType { blocks, basic, .. } = FlatType::of(datatype, count_of(count)?)?;
    let len = blocks.iter().map(|block| block.len).sum::<u64>() as usize;
    let sent = operands.len() / verb.operands().max(1);
    require(sent <= len && result.as_ref().is_none_or(|it| len <= it.size()), ERR_TRUNCATE)?;
    if len == 0 {
        return Ok(());
    }
    let (own, arithmetic) = action(verb, op, basic)?;
    let written = first_bytes(&blocks, sent as u64);
    let number = if own.is_atomic() { arithmetic.number_type().size() as u64 } else { 1 };
    require(written.iter().all(|block| block.len.is_multiple_of(number)), ERR_TYPE)?;
    require(own != Verb::COMPARE_AND_SWAP || (sent, blocks.len()) == (len, 1), ERR_TYPE)?;
    if let Some(mut result) = result {
        let mut packed = vec![0; len];
        let (what, operands) = match sent == len {
            true => ((own, arithmetic), operands),
            false => ((Verb::GET, Arithmetic::default()), &[][..]),
        };
        // SAFETY: the bytes stay where they are until the closure that owns them has run.
        let buffers = unsafe { AccessBuffers::fetching(operands, NonNull::from(&mut packed[..])) };
        window.access_blocks(target, what, (start, &blocks), buffers);
        window.after_fetching(target, move || result.unpack(&packed));
        if sent == len {
            return Ok(());
        }
    }
    let own = if own == Verb::GET_ACCUMULATE { Verb::ACCUMULATE } else { own };
    window.access_blocks(
        target,
        (own, arithmetic),
        (start, &written),
        AccessBuffers::sending(operands),
    );
    Ok(())
}

/// The operands of an accumulate, which has none for `MPI_NO_OP`.
///
/// # Safety
/// With any other operator, the buffer has `count` elements for as long as the result is used.
#[inline(always)]
unsafe fn operands(
    buffer: *const c_void,
    count: impl Number,
    datatype: MPI_Datatype,
    op: MPI_Op,
) -> Outcome<Data> {
    // SAFETY: the conditions are the same.
    if op == NO_OP { Ok(Data::nothing()) } else { unsafe { Data::new(buffer, count, datatype) } }
}

/// Defines an access and its form with a request. The body gives the buffers of its operands and of its
/// result, its verb and operator, and its target.
macro_rules! accesses {
    ($(fn $plain:ident / $with_request:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {$(calls! {
        local fn $plain + "_c"($($argument: $type,)* handle: MPI_Win) on handle, |layer| {
            let (win, ((origin, result), (verb, op), target)) = (layer.windows.get(handle)?, $body);
            layer.issue(&win, Access { name: stringify!($plain), verb, op, target, operands: &origin.packed(), result })
        }

        carried fn $with_request + "_c"($($argument: $type,)* handle: MPI_Win, request: *mut MPI_Request) on handle, |layer| {
            let (win, ((origin, result), (verb, op), target)) = (layer.windows.get(handle)?, $body);
            layer.issue(&win, Access { name: stringify!($with_request), verb, op, target, operands: &origin.packed(), result })?;
            layer.request_for(win, target.0).map(|made| *request = made)
        }
    })*};
}

accesses! {
    fn MPI_Put / MPI_Rput(
        origin: *const c_void, origin_count: Count, origin_type: MPI_Datatype,
        rank: c_int, displacement: MPI_Aint, count: Count, datatype: MPI_Datatype,
    ) {
        let origin = Data::new(origin, origin_count, origin_type)?;
        ((origin, None), (Verb::PUT, REPLACE), (rank, displacement, count.get(), datatype))
    }

    fn MPI_Get / MPI_Rget(
        origin: *mut c_void, origin_count: Count, origin_type: MPI_Datatype,
        rank: c_int, displacement: MPI_Aint, count: Count, datatype: MPI_Datatype,
    ) {
        let result = Data::new(origin, origin_count, origin_type)?;
        ((Data::nothing(), Some(result)), (Verb::GET, NO_OP), (rank, displacement, count.get(), datatype))
    }

    fn MPI_Accumulate / MPI_Raccumulate(
        origin: *const c_void, origin_count: Count, origin_type: MPI_Datatype,
        rank: c_int, displacement: MPI_Aint, count: Count, datatype: MPI_Datatype, op: MPI_Op,
    ) {
        let origin = operands(origin, origin_count, origin_type, op)?;
        ((origin, None), (Verb::ACCUMULATE, op), (rank, displacement, count.get(), datatype))
    }

    fn MPI_Get_accumulate / MPI_Rget_accumulate(
        origin: *const c_void, origin_count: Count, origin_type: MPI_Datatype,
        result: *mut c_void, result_count: Count, result_type: MPI_Datatype,
        rank: c_int, displacement: MPI_Aint, count: Count, datatype: MPI_Datatype, op: MPI_Op,
    ) {
        let (origin, result) = (operands(origin, origin_count, origin_type, op)?, Data::new(result, result_count, result_type)?);
        ((origin, Some(result)), (Verb::GET_ACCUMULATE, op), (rank, displacement, count.get(), datatype))
    }
}

calls! {
    local fn MPI_Fetch_and_op(
        origin: *const c_void, result: *mut c_void, datatype: MPI_Datatype, rank: c_int, displacement: MPI_Aint,
        op: MPI_Op, handle: MPI_Win,
    ) on handle, |layer| {
        let (win, origin, result) = (layer.windows.get(handle)?, operands(origin, 1, datatype, op)?, Data::new(result, 1, datatype)?);
        let (name, verb, target) = ("MPI_Fetch_and_op", Verb::GET_ACCUMULATE, (rank, displacement, 1, datatype));
        layer.issue(&win, Access { name, verb, op, target, operands: &origin.packed(), result: Some(result) })
    }

    local fn MPI_Compare_and_swap(
        origin: *const c_void, compare: *const c_void, result: *mut c_void, datatype: MPI_Datatype, rank: c_int,
        displacement: MPI_Aint, handle: MPI_Win,
    ) on handle, |layer| {
        let both = [Data::new(compare, 1, datatype)?.packed(), Data::new(origin, 1, datatype)?.packed()].concat();
        let (win, result) = (layer.windows.get(handle)?, Data::new(result, 1, datatype)?);
        let (name, verb, target) = ("MPI_Compare_and_swap", Verb::COMPARE_AND_SWAP, (rank, displacement, 1, datatype));
        layer.issue(&win, Access { name, verb, op: REPLACE, target, operands: &both, result: Some(result) })
    }
}
