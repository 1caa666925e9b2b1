//! The start and the end, queries, and contexts.

use std::ffi::{c_char, c_int, c_long, c_void};
use std::ptr;

use ftcore::messaging::{
    Capabilities, Communication, ProgramKind, ToSupervisor, inside, is_inside,
};
use ftcore_layer::{Program, imports};

use crate::entry::{
    self, IDENTITY, PeIdentity, THREAD_FUNNELED, THREAD_MULTIPLE, identity, quit, with,
};
use crate::executable::OwnExecutable;
use crate::pe::Pe;

/// `SHMEM_CTX_SERIALIZED`, `SHMEM_CTX_PRIVATE` and `SHMEM_CTX_NOSTORE`.
const CONTEXT_OPTIONS: c_long = 7;

unsafe extern "C" {
    /// Unlike `atexit`, it passes on the status.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

extern "C" fn before_main() {
    ftcore_layer::before_main();
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = before_main;

/// Returns the thread level that the program has.
fn start(call: &str, thread_level: c_int) -> c_int {
    match IDENTITY.get() {
        Some(identity) if entry::is_open() => return identity.thread_level,
        Some(_) => quit(&format!("{call} is called after shmem_finalize")),
        None => {}
    }
    if let Some(name) = ["MPI_Init", "MPI_Init_thread"].into_iter().find(|name| imports(&[name])) {
        quit(&format!("the program calls {name} beside OpenSHMEM, which ftrma does not support"));
    }
    let executable = OwnExecutable::find()
        .unwrap_or_else(|| quit("an OpenSHMEM program must be linked by ftshcc, or with -no-pie"));
    let is_explicit = imports(&["shmem_checkpoint_all"]);
    let kind = if is_explicit { ProgramKind::Explicit } else { ProgramKind::Unmarked };
    let program =
        Program::join(Capabilities { program: kind, communication: Communication::OpenShmem });
    let thread_level = thread_level.clamp(THREAD_FUNNELED, THREAD_MULTIPLE);
    if thread_level > THREAD_FUNNELED {
        // Its waits take a turn for each look, so they never count as idle.
        ftcore_os::turns::begin(false);
    }
    IDENTITY.get_or_init(|| PeIdentity {
        pe: program.endpoint.rank().index() as c_int,
        pes: program.endpoint.ranks() as c_int,
        thread_level,
        outlet: program.outlet,
    });
    entry::open(inside(|| Pe::new(program, executable)));
    // SAFETY: the handler is a function that stays loaded, and ignores its argument.
    unsafe { on_exit(exiting, ptr::null_mut()) };
    ftcore_layer::in_turn(|| program.begin("shmem_init"));
    thread_level
}

fn finish(call: &'static str) {
    if !entry::is_open() {
        return;
    }
    with(call, |pe| {
        pe.barrier();
        if pe.checkpoints.is_restore_due() && pe.own() == 0 {
            let text = "the program never called shmem_restore_all, so it has run from its start";
            inside(|| pe.endpoint.announce(ToSupervisor::Warning(text.into())));
        }
        pe.program.finish(call);
        entry::close();
    });
}

/// A program may leave `shmem_finalize` out, as those of `start_pes` do.
extern "C" fn exiting(status: c_int, _: *mut c_void) {
    if status == 0 && !is_inside() && identity("exit").outlet.is_of_this_process() {
        finish("exit");
    }
}

export!(["shmem_init"](), |call| _ = start(call, THREAD_FUNNELED));
export!(["start_pes"](_pes: c_int), |call| _ = start(call, THREAD_FUNNELED));
export!(["shmem_finalize"](), |call| finish(call));

export!(["shmem_init_thread"](requested: c_int, provided: Option<&mut c_int>) -> c_int, |call| {
    let level = start(call, requested);
    provided.into_iter().for_each(|provided| *provided = level);
    0
});

export!(["shmem_query_thread"](provided: *mut c_int), |call| *provided = identity(call).thread_level);

export!(["shmem_global_exit"](status: c_int), |call| {
    if entry::is_open() {
        with(call, |pe| pe.call(|| mpi::ffi::MPI_Abort(mpi::ffi::RSMPI_COMM_WORLD, status)));
    }
    std::process::exit(status)
});

export!(["shmem_my_pe"]() -> c_int, |call| identity(call).pe);
export!(["_my_pe"]() -> c_int, |call| identity(call).pe);
export!(["shmem_n_pes"]() -> c_int, |call| identity(call).pes);
export!(["_num_pes"]() -> c_int, |call| identity(call).pes);

fn exists(call: &str, pe: c_int) -> bool {
    (0..identity(call).pes).contains(&pe)
}

fn is_accessible(call: &'static str, address: usize, target: c_int) -> bool {
    exists(call, target)
        && with(call, |pe| pe.is_symmetric(address, 1) || pe.executable.is_constant(address, 1))
}

export!(["shmem_pe_accessible"](pe: c_int) -> c_int, |call| exists(call, pe).into());
export!(["shmem_addr_accessible"](address: usize, pe: c_int) -> c_int, |call| is_accessible(call, address, pe).into());

// A store into another PE's memory would be in no log.
export!(["shmem_ptr"](address: usize, pe: c_int) -> usize, |call| {
    if pe == identity(call).pe && is_accessible(call, address, pe) { address } else { 0 }
});

export!(["shmem_info_get_version"](major: *mut c_int, minor: *mut c_int), |_call| (*major, *minor) = (1, 4));
export!(["shmem_info_get_name"](name: *mut c_char), |_call| _ = libc::strcpy(name, c"ftrma".as_ptr()));

// All contexts share the queues. A handle is only a number, and so outlives a restore.
export!(["shmem_ctx_create"](options: c_long, context: *mut usize) -> c_int, |call| with(call, |pe| {
    if options & !CONTEXT_OPTIONS != 0 {
        return 1;
    }
    pe.contexts.set(pe.contexts.get() + 1);
    *context = pe.contexts.get();
    0
}));

export!(["shmem_ctx_destroy"](_context: usize), |call| with(call, Pe::quiet));
export!(in any context ["_quiet"](), |call| with(call, Pe::quiet));
export!(in any context ["_fence"](), |call| with(call, Pe::fence));

// Caches are coherent.
export!(["shmem_clear_cache_inv"](), |_call| ());
export!(["shmem_set_cache_inv"](), |_call| ());
export!(["shmem_udcflush"](), |_call| ());
export!(["shmem_clear_cache_line_inv"](_address: usize), |_call| ());
export!(["shmem_set_cache_line_inv"](_address: usize), |_call| ());
export!(["shmem_udcflush_line"](_address: usize), |_call| ());
