//! Allocation from the symmetric heap.

use crate::access::memory;
use crate::entry::{complete, with};
use crate::heap::ALIGNMENT;

/// A barrier that gives the largest of all PEs' values.
fn largest(call: &'static str, own: usize) -> usize {
    complete(call, |pe| {
        pe.quiet();
        async move { pe.world.collective().largest(own as u64).await as usize }
    })
}

/// Null on all PEs if any has no memory. No PE returns until all have done their `fill`.
fn allocate(
    call: &'static str,
    size: usize,
    alignment: usize,
    fill: impl FnOnce(&mut [u8]),
) -> usize {
    if size == 0 || !alignment.is_power_of_two() {
        return 0;
    }
    // Before OpenSHMEM 1.2 the sizes could differ.
    let room = largest(call, size);
    let address = with(call, |pe| {
        pe.call(|| {
            let address = pe.heap.borrow_mut().allocate(room, alignment.max(ALIGNMENT));
            pe.expose_heap();
            address
        })
    });
    // SAFETY: the block has just been mapped, and nobody else knows of it.
    address.inspect(|&address| fill(unsafe { memory(address, size) }));
    if largest(call, address.is_none().into()) == 0 {
        return address.unwrap_or_default();
    }
    address.inspect(|&address| with(call, |pe| pe.heap.borrow_mut().release(address)));
    0
}

fn size_of_block(call: &'static str, address: usize) -> usize {
    with(call, |pe| {
        let size = pe.heap.borrow().size_of(address);
        size.unwrap_or_else(|| {
            pe.fail(format_args!("{address:#x} is no block of the symmetric heap"))
        })
    })
}

fn free(call: &'static str, address: usize) {
    if address != 0 {
        size_of_block(call, address);
        if largest(call, address) != address {
            with(call, |pe| pe.fail("the PEs name different blocks"));
        }
        with(call, |pe| pe.heap.borrow_mut().release(address));
    }
}

fn reallocate(call: &'static str, old: usize, size: usize) -> usize {
    let kept = if old == 0 { 0 } else { size_of_block(call, old).min(size) };
    // SAFETY: the old block has that much, and all accesses to it are complete by then.
    let copy = |new: &mut [u8]| new[..kept].copy_from_slice(unsafe { memory(old, kept) });
    let new = allocate(call, size, ALIGNMENT, copy);
    if new != 0 || size == 0 {
        free(call, old);
    }
    new
}

macro_rules! heap_calls {
    ($malloc:literal, $align:literal, $realloc:literal, $free:literal) => {
        export!([$malloc](size: usize) -> usize, |call| allocate(call, size, ALIGNMENT, |_| ()));
        export!([$align](alignment: usize, size: usize) -> usize, |call| allocate(call, size, alignment, |_| ()));
        export!([$realloc](old: usize, size: usize) -> usize, |call| reallocate(call, old, size));
        export!([$free](address: usize), |call| free(call, address));
    };
}

heap_calls!("shmem_malloc", "shmem_align", "shmem_realloc", "shmem_free");
heap_calls!("shmalloc", "shmemalign", "shrealloc", "shfree");

export!(["shmem_calloc"](count: usize, size: usize) -> usize, |call| {
    allocate(call, count.saturating_mul(size), ALIGNMENT, |block| block.fill(0))
});
