//! The start and the end, clocks and names, and the calls of `ftcore.h`.

use std::ffi::{c_char, c_int};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32};

use ftcore::messaging::{
    Capabilities, Communication, OwnFiles, ProgramKind, Replan, inside, is_inside, outside,
};
use ftcore::{Buffer, Error, Step};
use ftcore_c::carrier::{CARRIER, MpiLayer};
use ftcore_layer::{Program, ProgramFiles, gpu, imports, monotonic_seconds, next};
use ftcore_os::connection::{ASIDE_VARIABLE, LAYER_VARIABLE, LOGS_VARIABLE};

use super::attributes::{describe_job, is_set};
use crate::communicator::Communicators;
use crate::entry::{
    self, ASIDE, CARRYING, IDLE, MODE, PASSING, has_layer, is_carrying, with_layer,
};
use crate::host::*;
use crate::layer::Layer;
use crate::request::Requests;
use crate::tally::Tally;
use crate::trap::replan;
use crate::window::Windows;

/// This rank and the number of ranks, which any thread may ask for.
pub static WORLD: [AtomicI32; 2] = [AtomicI32::new(0), AtomicI32::new(0)];

static THREAD_LEVEL: AtomicI32 = AtomicI32::new(0);
static IS_FINALIZED: AtomicBool = AtomicBool::new(false);

extern "C" fn before_main() {
    if std::env::var_os(LAYER_VARIABLE).is_some() {
        CARRIER.get_or_init(|| &ThisLayer);
        match std::env::var_os(ASIDE_VARIABLE) {
            Some(_) => MODE.store(ASIDE, Relaxed),
            None => ftcore_layer::before_main(),
        }
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = before_main;

/// Called by any copy of ftcore that is about to join the job by itself.
#[unsafe(no_mangle)]
extern "C" fn ftcore_layer_stand_aside() {
    match MODE.load(Relaxed) {
        _ if is_inside() => {}
        IDLE | ASIDE => {
            MODE.store(ASIDE, Relaxed);
            ftcore_layer::stand_aside();
        }
        _ => replan(Replan::OwnMpi),
    }
}

/// `None` if the layer is not to take this process's calls.
fn start(thread_level: c_int) -> Option<&'static Layer> {
    if is_inside() || MODE.load(Relaxed) != IDLE || std::env::var_os(LAYER_VARIABLE).is_none() {
        return None;
    }
    // The program's children are no ranks.
    ftcore_os::environment::remove(&[LAYER_VARIABLE]);
    // The host's start may set these to what it knows.
    let [universe, command] = ["OMPI_UNIVERSE_SIZE", "FTCORE_APPNUM"]
        .map(|name| std::env::var(name).ok().and_then(|text| text.parse().ok()));
    let gpu = gpu::in_use();
    let program = Program::join(Capabilities {
        program: if imports(&["ftcore_mark"]) {
            ProgramKind::Marked
        } else {
            ProgramKind::Unmarked
        },
        communication: Communication::InterceptedMpi { thread_level },
    });
    let (endpoint, plan) = (program.endpoint.clone(), program.outlet.plan());
    let layer = inside(|| {
        let layer = Layer {
            program,
            communicators: Communicators::new(&endpoint),
            groups: Default::default(),
            requests: Requests::new(endpoint.clone()),
            windows: Windows::new(endpoint.clone()),
            tally: Tally::new(endpoint.clone(), plan.program == ProgramKind::Marked),
            files: Default::default(),
            self_keys: Default::default(),
            is_amid_call: false.into(),
            endpoint,
        };
        if !plan.settings.own_mpi {
            blank();
            let ranks = layer.endpoint.ranks() as c_int;
            describe_job(ranks, universe.unwrap_or(ranks), command.unwrap_or(0));
        }
        &*Box::leak(Box::new(layer))
    });
    WORLD[0].store(layer.endpoint.rank().index() as c_int, Relaxed);
    WORLD[1].store(layer.endpoint.ranks() as c_int, Relaxed);
    THREAD_LEVEL.store(thread_level.clamp(THREAD_SINGLE, THREAD_MULTIPLE), Relaxed);
    if plan.settings.own_mpi {
        entry::open(layer, PASSING, None);
    } else {
        gpu.into_iter().for_each(entry::refuse_gpu);
        gpu::excuse_loaded();
        let has_threads = thread_level >= THREAD_SERIALIZED;
        entry::open(layer, CARRYING, has_threads.then_some(thread_level >= THREAD_MULTIPLE));
    }
    entry::in_turn("MPI_Init", || program.begin("MPI_Init"));
    Some(layer)
}

/// Gives the first error of the program's functions that delete attributes. It ends all the same.
fn finish(layer: &Layer) -> Outcome {
    let (comm, mut outcome) = (COMM_SELF, Ok(()));
    while let Some(key) = { layer.self_keys.borrow_mut().pop() } {
        // SAFETY: the handles are the host's. The program's functions may communicate.
        outcome = outcome.and(entry::calling_back(|| unsafe {
            checked(ffi::PMPI_Comm_set_errhandler(comm, ERRORS_RETURN))?;
            let delete = || next!("PMPI_Comm_delete_attr", (comm: MPI_Comm, key: c_int) -> c_int);
            if is_set(comm, key)? { checked(delete()) } else { Ok(()) }
        }));
    }
    layer.program.finish("MPI_Finalize");
    IS_FINALIZED.store(true, Relaxed);
    outcome
}

type ArgvPointer = *mut *mut *mut c_char;

export!(MPI_Init(argc: *mut c_int, argv: ArgvPointer) -> c_int, |host| start(THREAD_SINGLE).map_or_else(host, |_| 0));

export!(MPI_Init_thread(argc: *mut c_int, argv: ArgvPointer, required: c_int, provided: *mut c_int) -> c_int, |host| {
    // SAFETY: `provided` has room for a number.
    start(required).map_or_else(host, |_| unsafe { MPI_Query_thread(provided) })
});

export!(MPI_Finalize() -> c_int, |host| {
    with_layer("MPI_Finalize", |layer| layer.map(finish)).map_or_else(host, |outcome| outcome.err().unwrap_or(0))
});

export!(MPI_Finalized(flag: *mut c_int) -> c_int, |host| {
    if MODE.load(Relaxed) < PASSING {
        return host();
    }
    // SAFETY: `flag` has room for a number.
    unsafe { flag.write(IS_FINALIZED.load(Relaxed).into()) };
    0
});

export!(MPI_Query_thread(provided: *mut c_int) -> c_int, |host| {
    if !is_carrying() || is_inside() {
        return host();
    }
    // SAFETY: `provided` has room for a number.
    unsafe { provided.write(THREAD_LEVEL.load(Relaxed)) };
    0
});

export!(MPI_Wtime() -> f64, |host| if is_carrying() { monotonic_seconds() } else { host() });

export!(MPI_Get_processor_name(name: *mut c_char, len: *mut c_int) -> c_int, |host| with_layer("MPI_Get_processor_name", |layer| {
    let Some(layer) = layer.filter(|_| is_carrying() && !IS_FINALIZED.load(Relaxed)) else {
        return host();
    };
    // A replacement may be on another host.
    // SAFETY: both names have the length that MPI asks for.
    inside(|| unsafe {
        let mut words = vec![0_u64; (MAX_PROCESSOR_NAME as usize).div_ceil(8)];
        expect_success(ffi::PMPI_Get_processor_name(words.as_mut_ptr().cast(), len));
        layer.endpoint.read(&mut words);
        *len = libc::strlen(words.as_ptr().cast()) as c_int;
        name.copy_from_nonoverlapping(words.as_ptr().cast(), *len as usize + 1);
    });
    0
}));

struct ThisLayer;

impl ThisLayer {
    fn with<T>(&self, work: impl FnOnce(&'static Layer) -> T) -> T {
        let work = |layer: Option<_>| {
            work(layer.expect("ftcore is called from a thread that may call MPI"))
        };
        // An error may be reported from inside.
        outside(|| with_layer("ftcore", work))
    }
}

impl MpiLayer for ThisLayer {
    fn is_active(&self) -> bool {
        has_layer()
    }

    fn is_wanted(&self) -> bool {
        std::env::var_os(LOGS_VARIABLE).is_some()
    }

    fn files(&self) -> Box<dyn OwnFiles> {
        ftcore_layer_stand_aside();
        Box::new(ProgramFiles::default())
    }

    fn start(&self) {
        start(THREAD_SERIALIZED);
    }

    fn finish(&self) {
        if let Err(code) = self.with(finish) {
            ftcore::say(format!("deleting an attribute of MPI_COMM_SELF gave the error {code}"));
        }
    }

    fn attach(&self) -> (usize, usize) {
        self.with(|layer| (layer.endpoint.rank().index(), layer.endpoint.ranks()))
    }

    fn mark(&self, buffers: &mut [Buffer]) {
        self.with(|Layer { program, endpoint, .. }| {
            if program.outlet.plan().program != ProgramKind::Marked {
                replan(Replan::Marked);
            }
            inside(|| endpoint.await_windows());
            program.mark(buffers);
        });
    }

    fn is_restarted(&self) -> bool {
        self.with(|layer| layer.program.is_restarted())
    }

    fn output(&self, tell: &mut dyn FnMut(&Step)) {
        self.with(|layer| layer.program.output(tell));
    }

    fn print(&self, line: &str) {
        for piece in format!("{line}\n").as_bytes().chunks(c_int::MAX as usize) {
            // SAFETY: the piece has this length.
            unsafe { libc::printf(c"%.*s".as_ptr(), piece.len() as c_int, piece.as_ptr()) };
        }
    }

    fn fail(&self, error: &Error) {
        self.with(|layer| {
            if !layer.program.has_finished() {
                inside(|| layer.endpoint.fail(error));
            }
        });
    }
}
