//! Typed names for a rank's memory. They hold no data, so they are free to copy.

use std::fmt;
use std::marker::PhantomData;
use std::ptr::NonNull;

use bytemuck::Pod;

use crate::rma::RegionId;

/// A [`Window`], an [`Array`] or a [`Value`]: something that [`Step::local`](crate::Step::local)
/// can borrow.
pub trait Protected: sealed::Sealed {
    /// What a borrow gives.
    type Data: ?Sized;

    #[doc(hidden)]
    fn cast(bytes: NonNull<[u8]>) -> NonNull<Self::Data>;
}

pub(super) mod sealed {
    pub trait Sealed {
        fn region(&self) -> u32;
    }
}

macro_rules! handle {
    ($(#[$doc:meta])* $name:ident, $data:ty, $cast:ident) => {
        $(#[$doc])*
        pub struct $name<T> {
            pub(crate) id: RegionId,
            element: PhantomData<fn() -> T>,
        }

        impl<T> $name<T> {
            pub(crate) fn new(id: RegionId) -> Self {
                Self { id, element: PhantomData }
            }
        }

        impl<T> Clone for $name<T> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<T> Copy for $name<T> {}

        impl<T> fmt::Debug for $name<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($name)).field(&self.id.0).finish()
            }
        }

        impl<T> sealed::Sealed for $name<T> {
            fn region(&self) -> u32 {
                self.id.0
            }
        }

        impl<T: Pod> Protected for $name<T> {
            type Data = $data;

            fn cast(bytes: NonNull<[u8]>) -> NonNull<$data> {
                $cast(bytes)
            }
        }
    };
}

handle! {
    /// Elements that other ranks can access.
    Window, [T], to_slice
}
handle! {
    /// Protected elements that only this rank uses.
    Array, [T], to_slice
}
handle! {
    /// One protected value.
    Value, T, to_value
}

fn to_slice<T>(bytes: NonNull<[u8]>) -> NonNull<[T]> {
    NonNull::slice_from_raw_parts(bytes.cast(), bytes.len() / size_of::<T>())
}

fn to_value<T>(bytes: NonNull<[u8]>) -> NonNull<T> {
    assert_eq!(bytes.len(), size_of::<T>(), "the value was saved with another type");
    bytes.cast()
}
