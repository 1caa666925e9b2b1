//! Typed names for a rank's memory. They hold no data, so they are free to copy.

use std::alloc::Layout;
use std::any::TypeId;
use std::fmt;
use std::marker::PhantomData;
use std::ptr::NonNull;

use bytemuck::Pod;
use ftcore_proto::rma::RegionId;

/// A [`Window`], an [`Array`], a [`Value`], a [`Vector`] or an [`Object`]: something that
/// [`Step::local`](crate::Step::local) can borrow.
pub trait Protected: sealed::Sealed {
    /// What a borrow gives.
    type Data: ?Sized;

    #[doc(hidden)]
    fn cast(bytes: NonNull<[u8]>) -> NonNull<Self::Data>;
}

pub(super) mod sealed {
    pub trait Sealed {
        fn region(&self) -> u32;

        /// The type of the Rust value that it names, if it does not name plain bytes.
        fn owned(&self) -> Option<std::any::TypeId>;
    }
}

macro_rules! handle {
    ($(#[$doc:meta])* $name:ident<T: $bound:tt>, $data:ty, $cast:ident, $owned:expr) => {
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

        impl<T: $bound> sealed::Sealed for $name<T> {
            fn region(&self) -> u32 {
                self.id.0
            }

            fn owned(&self) -> Option<TypeId> {
                $owned.then(TypeId::of::<$data>)
            }
        }

        impl<T: $bound> Protected for $name<T> {
            type Data = $data;

            fn cast(bytes: NonNull<[u8]>) -> NonNull<$data> {
                $cast(bytes)
            }
        }
    };
}

handle! {
    /// Elements that other ranks can access.
    Window<T: Pod>, [T], to_slice, false
}
handle! {
    /// Protected elements that only this rank uses.
    Array<T: Pod>, [T], to_slice, false
}
handle! {
    /// One protected value.
    Value<T: Pod>, T, to_value, false
}
handle! {
    /// A protected `Vec`.
    Vector<T: Pod>, Vec<T>, to_owned, true
}
handle! {
    /// A protected value that is saved through serde.
    Object<T: 'static>, T, to_owned, true
}

fn to_owned<T>(address: NonNull<[u8]>) -> NonNull<T> {
    address.cast()
}

impl<T> Window<T> {
    /// The same window with elements of another type, if that has the same size and alignment.
    pub fn cast<U: Pod>(self) -> Option<Window<U>> {
        (Layout::new::<T>() == Layout::new::<U>()).then(|| Window::new(self.id))
    }
}

fn to_slice<T>(bytes: NonNull<[u8]>) -> NonNull<[T]> {
    NonNull::slice_from_raw_parts(bytes.cast(), bytes.len() / size_of::<T>())
}

fn to_value<T>(bytes: NonNull<[u8]>) -> NonNull<T> {
    assert_eq!(bytes.len(), size_of::<T>(), "the value was saved with another type");
    bytes.cast()
}
