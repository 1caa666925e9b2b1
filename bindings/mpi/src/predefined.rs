//! Which of our kernels a predefined operator on a predefined type is.

use std::cell::Cell;
use std::ffi::c_char;

use ftcore::Op;
use ftcore::messaging::{Arithmetic, Kernel, NumberType};

use crate::host::*;
use crate::shape::{TypeShape, envelope};

/// The keys of a predefined operator and type that go together, and what they come to.
type Known = ([usize; 2], Option<(Arithmetic, Kernel)>);

thread_local! {
    static KNOWN: [Cell<Known>; 16] = const { [const { Cell::new(([0; 2], None)) }; 16] };
}

/// A set of types that differ only in their size.
#[derive(Clone, Copy)]
enum Class {
    Signed,
    Unsigned,
    Real,
    LongDouble,
    Complex,
    LongComplex,
    IntegerAtInt,
    RealAtInt,
    LongDoubleAtInt,
    RealAtReal,
}

#[rustfmt::skip]
fn class_of(datatype: MPI_Datatype) -> Option<Class> {
    let classes: [(Class, &[MPI_Datatype]); 11] = [
        (Class::Signed, &[
            MPI_INT, MPI_LONG, MPI_INTEGER, MPI_SIGNED_CHAR, MPI_SHORT, MPI_LONG_LONG, MPI_INT8_T,
            MPI_INT16_T, MPI_INT32_T, MPI_INT64_T, MPI_AINT, MPI_OFFSET, MPI_COUNT, MPI_INTEGER1,
            MPI_INTEGER2, MPI_INTEGER4, MPI_INTEGER8, MPI_INTEGER16, MPI_LOGICAL, MPI_LOGICAL1,
            MPI_LOGICAL2, MPI_LOGICAL4, MPI_LOGICAL8,
        ]),
        (Class::Real, &[
            MPI_DOUBLE, MPI_FLOAT, MPI_DOUBLE_PRECISION, MPI_REAL, MPI_REAL4, MPI_REAL8, MPI_REAL16,
        ]),
        (Class::Unsigned, &[
            MPI_UNSIGNED_CHAR, MPI_UNSIGNED_SHORT, MPI_UNSIGNED, MPI_UNSIGNED_LONG,
            MPI_UNSIGNED_LONG_LONG, MPI_UINT8_T, MPI_UINT16_T, MPI_UINT32_T, MPI_UINT64_T, BYTE,
            MPI_C_BOOL, MPI_CXX_BOOL,
        ]),
        (if c_char::MIN == 0 { Class::Unsigned } else { Class::Signed }, &[MPI_CHAR]),
        (Class::LongDouble, &[MPI_LONG_DOUBLE]),
        (Class::Complex, &[
            MPI_COMPLEX, MPI_COMPLEX8, MPI_COMPLEX16, MPI_COMPLEX32, MPI_DOUBLE_COMPLEX,
            MPI_C_COMPLEX, MPI_C_FLOAT_COMPLEX, MPI_C_DOUBLE_COMPLEX, MPI_CXX_FLOAT_COMPLEX,
            MPI_CXX_DOUBLE_COMPLEX,
        ]),
        (Class::LongComplex, &[MPI_C_LONG_DOUBLE_COMPLEX, MPI_CXX_LONG_DOUBLE_COMPLEX]),
        (Class::IntegerAtInt, &[MPI_2INT, MPI_2INTEGER, SHORT_INT, MPI_LONG_INT]),
        (Class::RealAtInt, &[MPI_FLOAT_INT, MPI_DOUBLE_INT]),
        (Class::LongDoubleAtInt, &[MPI_LONG_DOUBLE_INT]),
        (Class::RealAtReal, &[MPI_2REAL, MPI_2DOUBLE_PRECISION]),
    ];
    classes.iter().find(|(_, types)| types.contains(&datatype)).map(|&(class, _)| class)
}

/// What a packed element of a predefined type is. `None` for any other type, and for one with no kernels.
pub fn number_type(datatype: MPI_Datatype) -> Outcome<Option<NumberType>> {
    use NumberType::*;
    const HAS_X87: bool = cfg!(target_arch = "x86_64");
    const HAS_QUAD: bool = cfg!(all(target_arch = "aarch64", target_os = "linux"));
    require(datatype != DATATYPE_NULL, ERR_TYPE)?;
    let size = TypeShape::of(datatype)?.size;
    let class = match class_of(datatype) {
        Some(class) => class,
        // Beyond double precision, Fortran has two kinds of one size.
        None => match envelope(datatype)?.1 {
            c if c == COMBINER_F90_INTEGER => Class::Signed,
            c if c == COMBINER_F90_REAL && size <= 8 => Class::Real,
            c if c == COMBINER_F90_COMPLEX && size <= 16 => Class::Complex,
            _ => return Ok(None),
        },
    };
    let sizes: &[NumberType] = match class {
        Class::Signed => &[I8, I16, I32, I64, I128],
        Class::Unsigned => &[U8, U16, U32, U64],
        Class::Real => &[F32, F64, F128],
        Class::Complex => &[ComplexF32, ComplexF64, ComplexF128],
        Class::IntegerAtInt => &[I16AtI32, I32AtI32, I64AtI32],
        Class::RealAtInt => &[F32AtI32, F64AtI32],
        Class::RealAtReal => &[F32AtF32, F64AtF64],
        Class::LongDouble if HAS_X87 => &[F80],
        Class::LongComplex if HAS_X87 => &[ComplexF80],
        Class::LongDoubleAtInt if HAS_X87 => &[F80AtI32],
        Class::LongDouble if HAS_QUAD => &[F128],
        Class::LongComplex if HAS_QUAD => &[ComplexF128],
        Class::LongDoubleAtInt if HAS_QUAD => &[F128AtI32],
        _ => &[],
    };
    Ok(sizes.iter().copied().find(|number| number.size() == size))
}

/// `None` for an operator of the program's, and for `MPI_REPLACE` and `MPI_NO_OP`.
fn operation(op: MPI_Op) -> Option<Op> {
    let all = [
        (SUM, Op::Sum),
        (MAX, Op::Max),
        (MIN, Op::Min),
        (PROD, Op::Product),
        (LAND, Op::LogicalAnd),
        (LOR, Op::LogicalOr),
        (LXOR, Op::LogicalXor),
        (BAND, Op::And),
        (BOR, Op::Or),
        (BXOR, Op::Xor),
        (MAXLOC, Op::Max),
        (MINLOC, Op::Min),
    ];
    all.into_iter().find(|&(handle, _)| handle == op).map(|(_, op)| op)
}

pub fn is_predefined(op: MPI_Op) -> bool {
    operation(op).is_some()
}

/// What an operator does to packed elements of a type, or `None` if only the host can do that. The host
/// says whether the two go together, so a program gets the errors that it gets without the layer.
fn ask_arithmetic(op: MPI_Op, datatype: MPI_Datatype) -> Outcome<Option<Arithmetic>> {
    let Some(operation) = operation(op) else { return Ok(None) };
    let [left, right] = &mut [0_u8; 2];
    let (left, right) = (std::ptr::from_mut(left).cast(), std::ptr::from_mut(right).cast());
    // SAFETY: no element is combined.
    quietly(|| checked(unsafe { ffi::PMPI_Reduce_local(left, right, 0, datatype, op) }))?;
    Ok(number_type(datatype)?.and_then(|number| Arithmetic::new(number, operation)))
}

/// The same with its kernel. It asks the host only about a pair that it has not just seen.
#[inline]
fn known(op: MPI_Op, datatype: MPI_Datatype) -> Outcome<Option<(Arithmetic, Kernel)>> {
    let keys = [op.key(), datatype.key()];
    let slot =
        ((keys[0] ^ keys[1].rotate_left(7)) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 60;
    match KNOWN.with(|known| known[slot as usize].get()) {
        (known, found) if known == keys && keys[0] != 0 => Ok(found),
        _ => look_up(op, datatype, slot as usize),
    }
}

#[cold]
fn look_up(
    op: MPI_Op,
    datatype: MPI_Datatype,
    slot: usize,
) -> Outcome<Option<(Arithmetic, Kernel)>> {
    let found = ask_arithmetic(op, datatype)?.map(|it| (it, it.kernel()));
    // Any other handle can be freed, and its key used again.
    if found.is_some() || is_predefined(op) && TypeShape::of(datatype)?.is_named {
        KNOWN.with(|known| known[slot].set(([op.key(), datatype.key()], found)));
    }
    Ok(found)
}

/// `None` if only the host can apply the operator to the type.
#[inline]
pub fn kernel_of(op: MPI_Op, datatype: MPI_Datatype) -> Outcome<Option<Kernel>> {
    Ok(known(op, datatype)?.map(|(_, kernel)| kernel))
}

/// The same in the form that travels to a window.
#[inline]
pub fn arithmetic_of(op: MPI_Op, datatype: MPI_Datatype) -> Outcome<Option<Arithmetic>> {
    Ok(known(op, datatype)?.map(|(arithmetic, _)| arithmetic))
}
