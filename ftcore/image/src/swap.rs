//! The steps that put an image's memory in the place of a process's own.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;

use ftcore_os::HUGE_PAGE;
use ftcore_os::apart::{self, Holder};
use object::{Object, ObjectSymbol, SymbolKind};
use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};

use crate::mappings::{self, END_OF_ADDRESSES};
use crate::processor::{self, CONTINUE, COPY, SwapStep};
use crate::taking::{self, Description, Vdso, WORD};
use crate::{Obstacle, threads};

/// Reserves addresses for a mapping, at the same place within a huge page as its own.
pub(crate) fn reserve_like(range: &Range<usize>) -> std::io::Result<usize> {
    let padded = range.len() + HUGE_PAGE;
    let base = apart::map(padded, ProtFlags::empty(), Holder::Library)?;
    // SAFETY: it has just been mapped, and its addresses are not given out again.
    unsafe { mm::munmap(base.as_ptr().cast(), padded) }?;
    Ok(base.addr().get() + range.start.wrapping_sub(base.addr().get()) % HUGE_PAGE)
}

fn step<const N: usize>(number: i64, given: [usize; N]) -> SwapStep {
    SwapStep { number, arguments: std::array::from_fn(|it| given.get(it).copied().unwrap_or(0)) }
}

fn moving(from: usize, to: &Range<usize>) -> SwapStep {
    let flags = (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED) as usize;
    step(libc::SYS_mremap, [from, to.len(), to.len(), flags, to.start])
}

fn shifted(range: &Range<usize>, from: usize, to: usize) -> Range<usize> {
    (range.start + to).wrapping_sub(from)..(range.end + to).wrapping_sub(from)
}

/// The name and the offset of each function of a vdso.
fn functions(code: &[u8]) -> Option<Vec<(&[u8], usize)>> {
    let file = object::read::elf::ElfFile64::<object::Endianness>::parse(code).ok()?;
    let all = file.dynamic_symbols().filter(|symbol| symbol.kind() == SymbolKind::Text);
    all.map(|symbol| Some((symbol.name_bytes().ok()?, symbol.address() as usize))).collect()
}

/// Another kernel's vdso, in which each function jumps to its namesake in this kernel's, which is at `start`.
fn redirected(old: &[u8], new: &[u8], start: usize) -> Option<Vec<u8>> {
    let (mut code, own) = (old.to_vec(), functions(new)?);
    for (name, offset) in functions(old)? {
        let (_, target) = own.iter().find(|(other, _)| *other == name)?;
        let jump = processor::jump_to(start + target);
        code.get_mut(offset..offset + jump.len())?.copy_from_slice(&jump);
    }
    Some(code)
}

/// The steps before this process's memory is unmapped, and those after it.
fn vdso_steps(old: &Vdso, new: &Vdso) -> Result<[Vec<SwapStep>; 2], Obstacle> {
    let unmapped = |error: std::io::Error| format!("the vdso cannot be moved: {error}");
    let (Some(first), Some(last)) = (new.ranges.first(), new.ranges.last()) else {
        return if old.code.is_empty() {
            Ok(Default::default())
        } else {
            Err("this kernel has no vdso".into())
        };
    };
    let parked =
        reserve_like(&(first.start..last.end)).map_err(unmapped)? + new.start - first.start;
    let (mut before, mut after) = (Vec::new(), Vec::new());
    let is_alike = old.code == new.code
        && new
            .ranges
            .iter()
            .map(|it| shifted(it, new.start, old.start))
            .eq(old.ranges.iter().cloned());
    for range in &new.ranges {
        let aside = shifted(range, new.start, parked);
        before.push(moving(range.start, &aside));
        after.extend(is_alike.then(|| moving(aside.start, &shifted(range, new.start, old.start))));
    }
    if !is_alike && !old.code.is_empty() {
        let code = redirected(&old.code, &new.code, parked);
        let code = code.ok_or("this kernel's vdso lacks a function that the program may use")?;
        let (range, rights) =
            (old.start..old.start + code.len(), ProtFlags::READ | ProtFlags::WRITE);
        let place = reserve_like(&range).map_err(unmapped)?;
        // SAFETY: it replaces no mapping, and has room for the code.
        let filled = unsafe {
            mm::mmap_anonymous(
                place as *mut _,
                code.len(),
                rights,
                MapFlags::PRIVATE | MapFlags::FIXED_NOREPLACE,
            )
            .inspect(|start| start.cast::<u8>().copy_from(code.as_ptr(), code.len()))
            .and_then(|start| {
                mm::mprotect(start, code.len(), MprotectFlags::READ | MprotectFlags::EXEC)
            })
        };
        filled.map_err(|error| unmapped(error.into()))?;
        after.push(moving(place, &range));
    }
    Ok([before, after])
}

/// `places` is where the image's mappings are for now. The description must last until the steps have run.
pub(crate) fn plan(description: &Description, places: &[usize]) -> Result<Vec<SwapStep>, Obstacle> {
    let listed = mappings::list()?;
    let code = listed.iter().find(|it| it.range.contains(&taking::own_code()));
    let mut kept =
        Vec::from_iter(code.map(|it| it.range.clone()).into_iter().chain([apart::RANGE]));
    let (old, new) = (&description.vdso, Vdso::of(&listed));
    let [before, after] = if (&old.code, &old.ranges) == (&new.code, &new.ranges) {
        kept.extend(new.ranges);
        Default::default()
    } else {
        vdso_steps(old, &new)?
    };
    kept.sort_by_key(|range| range.start);

    let (statics, layout) = (apart::statics(), Box::leak(Box::new(description.layout)));
    let copy = vec![0_u8; statics.len()].leak().as_mut_ptr().expose_provenance();
    let mut steps = [vec![step(COPY, [copy, statics.start, statics.len()])], before].concat();
    let starts = [0].into_iter().chain(kept.iter().map(|range| range.end));
    let gaps = starts.zip(kept.iter().map(|range| range.start).chain([END_OF_ADDRESSES]));
    let gaps = gaps.filter(|(start, end)| start < end);
    steps.extend(gaps.map(|(start, end)| step(libc::SYS_munmap, [start, end - start])));
    steps.extend(after);
    steps.extend(
        description.mappings.iter().zip(places).map(|(it, &place)| moving(place, &it.range)),
    );
    let (len, layout) = (size_of_val(layout), std::ptr::from_mut(layout).expose_provenance());
    let [context, pointer] = description.first_thread;
    steps.extend([
        step(COPY, [statics.start, copy, statics.len()]),
        step(
            libc::SYS_prctl,
            [libc::PR_SET_MM as usize, libc::PR_SET_MM_MAP as usize, layout, len],
        ),
        processor::set_thread_pointer(pointer),
        step(CONTINUE, [context]),
    ]);
    Ok(steps)
}

/// No other thread is left, and all signals are blocked.
pub(crate) fn run(steps: &[SwapStep], word: usize) -> Obstacle {
    if !threads::disown_memory() {
        return "this thread's restartable sequences cannot be ended".into();
    }
    WORD.store(word, SeqCst);
    // SAFETY: the steps are set apart, keep the library's code, and end in the image's first thread.
    unsafe { processor::swap(steps.as_ptr()) }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    #[test]
    fn the_vdso_of_another_kernel_leads_to_this_ones() {
        let own = Vdso::of(&mappings::list().unwrap());
        let code = redirected(&own.code, &own.code, own.start).unwrap();
        let all = functions(&own.code).unwrap();
        let (_, offset) = all.iter().find(|(name, _)| *name == b"__vdso_time").unwrap();
        let rights = ProtFlags::READ | ProtFlags::WRITE | ProtFlags::EXEC;
        // SAFETY: the copy has room for the code, and the function has this type. Away from its data, it
        // could not work without the jump.
        let [seen, now] = unsafe {
            let copy =
                mm::mmap_anonymous(std::ptr::null_mut(), code.len(), rights, MapFlags::PRIVATE);
            let copy = copy.unwrap().cast::<u8>();
            copy.copy_from(code.as_ptr(), code.len());
            let time =
                std::mem::transmute::<*mut u8, extern "C" fn(usize) -> i64>(copy.add(*offset));
            [time(0), libc::time(std::ptr::null_mut())]
        };
        assert!((0..60).contains(&(now - seen)), "{seen} and {now}");
    }
}
