//! Reads the host's `mpi.h`: for its constants, and for the functions that have to be trapped.

#[path = "../address.rs"]
mod address;

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use regex::Regex;

/// A type in C and in Rust, and the constants that have it, without their `MPI_`.
const CONSTANTS: [(&str, &str, &str); 13] = [
    (
        "int",
        "c_int",
        "ANY_SOURCE ANY_TAG PROC_NULL ROOT UNDEFINED IDENT CONGRUENT SIMILAR UNEQUAL CART GRAPH \
         DIST_GRAPH COMM_TYPE_SHARED LOCK_EXCLUSIVE LOCK_SHARED MODE_NOCHECK ORDER_C THREAD_SINGLE \
         THREAD_SERIALIZED MAX_PROCESSOR_NAME MAX_ERROR_STRING TAG_UB HOST IO WTIME_IS_GLOBAL \
         UNIVERSE_SIZE LASTUSEDCODE APPNUM WIN_BASE WIN_SIZE WIN_CREATE_FLAVOR WIN_FLAVOR_CREATE \
         WIN_FLAVOR_ALLOCATE WIN_FLAVOR_DYNAMIC WIN_FLAVOR_SHARED COMBINER_NAMED COMBINER_DUP \
         COMBINER_CONTIGUOUS COMBINER_VECTOR COMBINER_HVECTOR COMBINER_INDEXED COMBINER_HINDEXED \
         COMBINER_INDEXED_BLOCK COMBINER_HINDEXED_BLOCK COMBINER_STRUCT COMBINER_SUBARRAY \
         COMBINER_RESIZED COMBINER_F90_REAL COMBINER_F90_COMPLEX COMBINER_F90_INTEGER \
         ERR_ARG ERR_NO_MEM \
         ERR_COMM ERR_COUNT ERR_DIMS ERR_GROUP ERR_IN_STATUS ERR_OP ERR_OTHER ERR_RANK ERR_REQUEST \
         ERR_RMA_FLAVOR ERR_RMA_SYNC ERR_ROOT ERR_SIZE ERR_TAG ERR_TOPOLOGY ERR_TRUNCATE ERR_TYPE \
         ERR_WIN ERR_KEYVAL COMBINER_DARRAY DISTRIBUTE_BLOCK DISTRIBUTE_CYCLIC DISTRIBUTE_DFLT_DARG \
         THREAD_MULTIPLE MODE_RDONLY MODE_WRONLY MODE_RDWR MODE_CREATE MODE_EXCL MODE_APPEND \
         MODE_DELETE_ON_CLOSE MODE_SEQUENTIAL SEEK_SET SEEK_CUR SEEK_END ERR_FILE ERR_AMODE \
         ERR_ACCESS ERR_BAD_FILE ERR_FILE_EXISTS ERR_NO_SUCH_FILE ERR_NO_SPACE ERR_QUOTA ERR_READ_ONLY \
         ERR_IO ERR_NOT_SAME ERR_UNSUPPORTED_DATAREP ERR_UNSUPPORTED_OPERATION MAX_INFO_KEY MAX_INFO_VAL",
    ),
    ("MPI_Offset", "MPI_Offset", "DISPLACEMENT_CURRENT"),
    ("MPI_File", "MPI_File", "FILE_NULL"),
    ("MPI_Comm", "MPI_Comm", "COMM_WORLD COMM_SELF COMM_NULL"),
    ("MPI_Datatype", "MPI_Datatype", "BYTE SHORT_INT DATATYPE_NULL"),
    (
        "MPI_Op",
        "MPI_Op",
        "OP_NULL REPLACE NO_OP MAX MIN SUM PROD LAND BAND LOR BOR LXOR BXOR MAXLOC MINLOC",
    ),
    ("MPI_Group", "MPI_Group", "GROUP_NULL GROUP_EMPTY"),
    ("MPI_Info", "MPI_Info", "INFO_ENV INFO_NULL"),
    ("MPI_Request", "MPI_Request", "REQUEST_NULL"),
    ("MPI_Message", "MPI_Message", "MESSAGE_NULL MESSAGE_NO_PROC"),
    ("MPI_Win", "MPI_Win", "WIN_NULL"),
    ("MPI_Errhandler", "MPI_Errhandler", "ERRORS_ARE_FATAL ERRORS_RETURN"),
    ("void *", "*mut c_void", "IN_PLACE STATUS_IGNORE STATUSES_IGNORE"),
];

/// The datatypes that operators are predefined on. One that the host lacks is `MPI_DATATYPE_NULL`.
const NUMBERS: &str = "CHAR SIGNED_CHAR SHORT INT LONG LONG_LONG INT8_T INT16_T INT32_T INT64_T AINT \
    OFFSET COUNT INTEGER INTEGER1 INTEGER2 INTEGER4 INTEGER8 INTEGER16 UNSIGNED_CHAR UNSIGNED_SHORT \
    UNSIGNED UNSIGNED_LONG UNSIGNED_LONG_LONG UINT8_T UINT16_T UINT32_T UINT64_T C_BOOL CXX_BOOL \
    LOGICAL LOGICAL1 LOGICAL2 LOGICAL4 LOGICAL8 FLOAT DOUBLE LONG_DOUBLE REAL REAL4 REAL8 REAL16 \
    DOUBLE_PRECISION COMPLEX COMPLEX8 COMPLEX16 COMPLEX32 DOUBLE_COMPLEX C_FLOAT_COMPLEX C_COMPLEX \
    C_DOUBLE_COMPLEX C_LONG_DOUBLE_COMPLEX CXX_FLOAT_COMPLEX CXX_DOUBLE_COMPLEX \
    CXX_LONG_DOUBLE_COMPLEX 2INT 2INTEGER LONG_INT FLOAT_INT DOUBLE_INT LONG_DOUBLE_INT 2REAL \
    2DOUBLE_PRECISION";

/// Functions that take one of the layer's handles, and do the right thing with the host's stand-in.
const LOCAL: &str = r"^MPI_(\w+_(c2f|f2c|errhandler)|(Comm|Win)_(set|get)_(name|info)|Errhandler_[gs]et|Win_(set|delete)_attr|Comm_delete_attr|Attr_delete|Comm_get_parent|Pack(_size)?(_c)?|Unpack(_c)?|Abort)$";

/// What Open MPI 5 adds to the functions that have to be trapped, with the number of arguments of
/// each. A layer that is built on 4.1 runs there too.
const OPEN_MPI_5: [(&str, usize); 3] = [
    ("MPI_Comm_create_from_group", 5),
    ("MPI_Group_from_session_pset", 3),
    ("MPI_Intercomm_create_from_groups", 8),
];

fn main() {
    println!("cargo::rerun-if-env-changed=MPICC");
    println!("cargo::rerun-if-changed=src");
    // It has all of libftcore in it, and the loader takes it for that.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libftcore.so.0");
    // Its own calls of the C library and of MPI must not go to a profiler's wrappers.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-Bsymbolic-functions");
    address::link_at(0x40f0_0000_0000);
    let mpi = build_probe_mpi::probe().expect("an MPI is installed");
    for directory in mpi.lib_paths.iter().filter(|directory| !directory.starts_with("/usr/lib")) {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-rpath,{}", directory.display());
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo gives a directory"));
    let (in_c, in_rust) = constants();
    fs::write(out.join("constants.c"), in_c).unwrap();
    fs::write(out.join("constants.rs"), in_rust).unwrap();
    let mut compiler = cc::Build::new();
    compiler.includes(&mpi.include_paths).file(out.join("constants.c"));
    let header = String::from_utf8_lossy(&compiler.expand()).into_owned();
    println!("cargo::rustc-check-cfg=cfg(open_mpi)");
    println!("cargo::rustc-check-cfg=cfg(large_counts)");
    if header.contains("MPI_Send_c") {
        println!("cargo::rustc-cfg=large_counts");
    }
    if is_open_mpi(&header) {
        println!("cargo::rustc-cfg=open_mpi");
    }
    fs::write(out.join("traps.rs"), traps(&header)).unwrap();
    compiler.compile("constants");
}

fn constants() -> (String, String) {
    let mut in_c = "#include <mpi.h>\n#ifdef OPEN_MPI\n#include <mpi-ext.h>\n#endif\n\
        const int *ftcore_unweighted(void) { return MPI_UNWEIGHTED; }\n"
        .to_owned();
    let mut in_rust =
        "unsafe extern \"C\" {\npub safe fn ftcore_unweighted() -> *const c_int;\n".to_owned();
    for (c, rust, names) in CONSTANTS {
        for name in names.split_whitespace() {
            writeln!(in_c, "{c} const ftcore_{name} = MPI_{name};").unwrap();
            writeln!(in_rust, "#[link_name = \"ftcore_{name}\"] pub safe static {name}: {rust};")
                .unwrap();
        }
    }
    for name in NUMBERS.split_whitespace() {
        writeln!(in_c, "#ifndef MPI_{name}\n#define MPI_{name} MPI_DATATYPE_NULL\n#endif").unwrap();
        writeln!(in_c, "MPI_Datatype const ftcore_{name} = MPI_{name};").unwrap();
        let symbol = format!("#[link_name = \"ftcore_{name}\"]");
        writeln!(in_rust, "{symbol} pub safe static MPI_{name}: MPI_Datatype;").unwrap();
    }
    (in_c, in_rust + "}\n")
}

/// The functions that the sources define. One with `+ "_c"` has a form with large counts, and so have all
/// of a family, whose names have `/` between them.
fn carried(directory: &Path) -> BTreeSet<String> {
    let definition = r#"(?:\bfn |export!\()(MPI_\w+(?: / MPI_\w+)*)( \+ "_c")?"#;
    let definition = Regex::new(definition).unwrap();
    let mut names = BTreeSet::new();
    for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            names.extend(carried(&path));
            continue;
        }
        for found in definition.captures_iter(&fs::read_to_string(path).unwrap()) {
            let is_counted = found.get(2).is_some() || found[1].contains('/');
            for name in found[1].split(" / ") {
                names.extend(
                    is_counted.then(|| format!("{name}_c")).into_iter().chain([name.into()]),
                );
            }
        }
    }
    names
}

fn is_open_mpi(header: &str) -> bool {
    header.contains("ompi_communicator_t")
}

fn traps(header: &str) -> String {
    let declaration = Regex::new(r"\bint\s+(MPIX?_\w+)\s*\(([^()]*)\)").unwrap();
    let handle = Regex::new(r"\bMPI_(Comm|Group|Win|Request|Message|File)\b").unwrap();
    let (local, mut known) = (Regex::new(LOCAL).unwrap(), carried(Path::new("src")));
    let mut traps = String::new();
    let mut add = |name: &str, count: usize| {
        let arguments = Vec::from_iter((0..count).map(|index| format!("a{index}"))).join(", ");
        // Open MPI 4 has the persistent collectives as extensions.
        let standard = name.replace("MPIX_", "MPI_");
        let is_renamed = name.ends_with("_init") && known.contains(&standard);
        match known.insert(name.into()) {
            true if is_renamed => {
                writeln!(traps, "renamed!({name}({arguments}) = \"P{standard}\");")
            }
            true => writeln!(traps, "trap!({name}({arguments}));"),
            false => Ok(()),
        }
        .unwrap()
    };
    for (_, [name, arguments]) in declaration.captures_iter(header).map(|found| found.extract()) {
        let is_function = !name.ends_with("_FN") && !name.ends_with("_function");
        if is_function && handle.is_match(arguments) && !local.is_match(name) {
            add(name, arguments.split(',').count());
        }
    }
    if is_open_mpi(header) {
        OPEN_MPI_5.into_iter().for_each(|(name, count)| add(name, count));
    }
    assert!(traps.contains("MPI_Comm_spawn"), "mpi.h was not understood");
    traps
}
