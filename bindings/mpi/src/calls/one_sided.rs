//! Puts, gets and atomics.

use std::ffi::{c_int, c_void};
use std::rc::Rc;

use ftcore::messaging::{AccessHead, Block, Memory, Verb};

use crate::data::Data;
use crate::flatten::Layout;
use crate::host::*;
use crate::layer::Layer;
use crate::request::{Done, Operation};
use crate::window::{Win, arithmetic};

/// A rank, a displacement, a count and a datatype.
type Target = (c_int, MPI_Aint, c_int, MPI_Datatype);

/// The blocks of the first `len` bytes.
fn first_bytes(blocks: &[Block], mut len: u64) -> Vec<Block> {
    let cut = |block: &Block| {
        let own = block.len.min(len);
        len -= own;
        (own > 0).then_some(Block { len: own, ..*block })
    };
    blocks.iter().filter_map(cut).collect()
}

/// Adds an access. As in a send and its receive, the side that is written may be the larger.
fn issue(
    win: &Win,
    (verb, op): (Verb, MPI_Op),
    (rank, displacement, count, datatype): Target,
    origin: &[u8],
    result: Option<Data>,
) -> Outcome {
    let Some(target) = win.target(rank)? else { return Ok(()) };
    require(datatype != DATATYPE_NULL, ERR_TYPE).and(require(op != OP_NULL, ERR_OP))?;
    let Layout { blocks, basic, .. } = Layout::of(datatype, count_of(count)?)?;
    let len = blocks.iter().map(|block| block.len).sum::<u64>() as usize;
    let sent = origin.len() / verb.operands().max(1);
    require(
        sent <= len && result.as_ref().is_none_or(|result| len <= result.size()),
        ERR_TRUNCATE,
    )?;
    let arithmetic = if verb.is_atomic() && len > 0 { arithmetic(op, basic)? } else { 0 };
    let access = |verb: Verb, blocks: &[Block], operands, result: Option<Data>| {
        let arithmetic = if verb.is_atomic() { arithmetic } else { 0 };
        let head = AccessHead::new(verb, arithmetic, displacement as i64, blocks.len());
        let result = result.map(|data| Box::new(Prefix(data, len)) as Box<dyn Memory>);
        win.window.access(target, (head, blocks), operands, result);
    };
    match (sent, result) {
        _ if len == 0 => {}
        (_, result) if sent == len => access(verb, &blocks, origin, result),
        (_, result) => {
            result.into_iter().for_each(|result| access(Verb::GET, &blocks, &[], Some(result)));
            let verb = if verb == Verb::PUT { verb } else { Verb::ACCUMULATE };
            (sent > 0).then(|| access(verb, &first_bytes(&blocks, sent as u64), origin, None));
        }
    }
    Ok(())
}

/// So many of a buffer's first bytes.
struct Prefix(Data, usize);

impl Memory for Prefix {
    fn size(&self) -> usize {
        self.1
    }

    fn packed(&self) -> std::borrow::Cow<'_, [u8]> {
        self.0.packed()[..self.1].to_vec().into()
    }

    fn in_place(&mut self) -> Option<&mut [u8]> {
        self.0.in_place().map(|bytes| &mut bytes[..self.1])
    }

    fn unpack(&mut self, bytes: &[u8]) {
        self.0.unpack(bytes);
    }
}

/// The operands of an accumulate, which has none for `MPI_NO_OP`.
unsafe fn operands(
    buffer: *const c_void,
    count: c_int,
    datatype: MPI_Datatype,
    op: MPI_Op,
) -> Outcome<Data> {
    // SAFETY: the caller's promise.
    if op == NO_OP { Ok(Data::nothing()) } else { unsafe { Data::new(buffer, count, datatype) } }
}

impl Layer {
    /// The request of an access that has just been added.
    fn request_for(&self, win: Rc<Win>, rank: c_int) -> Outcome<MPI_Request> {
        let completion = win.target(rank)?.map(|target| win.window.start_completion(target, false));
        let operation = completion.map_or(Operation::Done(Done::empty()), |completion| {
            Operation::Access(win, completion)
        });
        Ok(self.requests.add(COMM_WORLD, operation))
    }
}

/// Defines an access and its form with a request. The body has its `Win`.
macro_rules! accesses {
    ($(fn $plain:ident / $with_request:ident($($argument:ident: $type:ty),* $(,)?) |$win:ident, $rank:ident| $body:block)*) => {$(calls! {
        carried fn $plain($($argument: $type,)* handle: MPI_Win) on handle, |layer| {
            let $win = layer.windows.get(handle)?;
            $body
        }

        carried fn $with_request($($argument: $type,)* handle: MPI_Win, request: *mut MPI_Request) on handle, |layer| {
            let $win = layer.windows.get(handle)?;
            $body?;
            layer.request_for($win, $rank).map(|made| *request = made)
        }
    })*};
}

accesses! {
    fn MPI_Put / MPI_Rput(
        origin: *const c_void, origin_count: c_int, origin_type: MPI_Datatype,
        rank: c_int, displacement: MPI_Aint, count: c_int, datatype: MPI_Datatype,
    ) |win, rank| {
        let origin = Data::new(origin, origin_count, origin_type)?;
        issue(&win, (Verb::PUT, REPLACE), (rank, displacement, count, datatype), &origin.packed(), None)
    }

    fn MPI_Get / MPI_Rget(
        origin: *mut c_void, origin_count: c_int, origin_type: MPI_Datatype,
        rank: c_int, displacement: MPI_Aint, count: c_int, datatype: MPI_Datatype,
    ) |win, rank| {
        let result = Data::new(origin, origin_count, origin_type)?;
        issue(&win, (Verb::GET, NO_OP), (rank, displacement, count, datatype), &[], Some(result))
    }

    fn MPI_Accumulate / MPI_Raccumulate(
        origin: *const c_void, origin_count: c_int, origin_type: MPI_Datatype,
        rank: c_int, displacement: MPI_Aint, count: c_int, datatype: MPI_Datatype, op: MPI_Op,
    ) |win, rank| {
        let origin = operands(origin, origin_count, origin_type, op)?;
        issue(&win, (Verb::ACCUMULATE, op), (rank, displacement, count, datatype), &origin.packed(), None)
    }

    fn MPI_Get_accumulate / MPI_Rget_accumulate(
        origin: *const c_void, origin_count: c_int, origin_type: MPI_Datatype,
        result: *mut c_void, result_count: c_int, result_type: MPI_Datatype,
        rank: c_int, displacement: MPI_Aint, count: c_int, datatype: MPI_Datatype, op: MPI_Op,
    ) |win, rank| {
        let (origin, result) = (operands(origin, origin_count, origin_type, op)?, Data::new(result, result_count, result_type)?);
        issue(&win, (Verb::GET_ACCUMULATE, op), (rank, displacement, count, datatype), &origin.packed(), Some(result))
    }
}

calls! {
    carried fn MPI_Fetch_and_op(
        origin: *const c_void, result: *mut c_void, datatype: MPI_Datatype, rank: c_int, displacement: MPI_Aint,
        op: MPI_Op, handle: MPI_Win,
    ) on handle, |layer| {
        let (win, origin, result) = (layer.windows.get(handle)?, operands(origin, 1, datatype, op)?, Data::new(result, 1, datatype)?);
        issue(&win, (Verb::GET_ACCUMULATE, op), (rank, displacement, 1, datatype), &origin.packed(), Some(result))
    }

    carried fn MPI_Compare_and_swap(
        origin: *const c_void, compare: *const c_void, result: *mut c_void, datatype: MPI_Datatype, rank: c_int,
        displacement: MPI_Aint, handle: MPI_Win,
    ) on handle, |layer| {
        let both = [Data::new(compare, 1, datatype)?.packed(), Data::new(origin, 1, datatype)?.packed()].concat();
        let (win, result) = (layer.windows.get(handle)?, Data::new(result, 1, datatype)?);
        issue(&win, (Verb::COMPARE_AND_SWAP, REPLACE), (rank, displacement, 1, datatype), &both, Some(result))
    }
}
