//! What the reader of a ring sees after each instruction of its writer, which could die at any of them.

use std::fs::File;
use std::ptr::null_mut;

use ftcore_os::rings::{RingReader, RingWriter};
use ftcore_os::shared_memory::SharedMemory;
use ftcore_proto::memory::{HostMemory, Pool, SpanRef};
use rustix::fs::{MemfdFlags, memfd_create};

const RECORDS: u8 = 40;
/// The records go round it several times.
const CAPACITY: usize = 2048;

/// Every word of it would pass for the start of a record.
fn body(number: u8) -> Vec<u8> {
    vec![0x40 | number; usize::from(number) * 61 % 400]
}

/// Every other record lies in the pool, whose buffers are used again.
fn write_all(mut writer: RingWriter, pool: &Pool) {
    for number in 0..RECORDS {
        let bytes = body(number);
        let span = SpanRef::from(&bytes[..]).to_span(pool);
        while !writer
            .write(&[number], if number % 2 == 0 { span.borrow() } else { bytes[..].into() })
        {
        }
        writer.reclaim();
    }
    while !writer.has_no_loans() {}
}

/// The reader looks after one instruction in `period`, and the writer is killed once `wanted` records are read.
fn follow_writer(period: usize, wanted: u8) {
    let shared = SharedMemory::new().unwrap();
    let file = File::from(memfd_create("ring", MemfdFlags::CLOEXEC).unwrap());
    let writer = RingWriter::create(&file, CAPACITY, Some(shared.identity())).unwrap();
    let pool = Pool::default().shared(Box::new(move |len| shared.allocate(len).ok()));
    drop(pool.take(1));
    let mut reader = RingReader::open(&file).unwrap();
    let none = null_mut::<libc::c_void>();
    // SAFETY: the child uses only its own copies and `malloc`, and never returns.
    let child = unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::ptrace(libc::PTRACE_TRACEME, 0, none, none);
            libc::raise(libc::SIGSTOP);
            write_all(writer, &pool);
            libc::_exit(0);
        }
        child
    };
    let mut count = 0;
    let mut read_all = || {
        while let Some(record) = reader.read(|head, body| (head.to_vec(), body.to_vec())).unwrap() {
            assert_eq!(record, (vec![count], body(count)));
            count += 1;
        }
        count
    };
    let wait = || {
        let mut status = 0;
        // SAFETY: the pointer is to a live local.
        assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
        status
    };
    for steps in 0.. {
        assert!(libc::WIFSTOPPED(wait()) && steps < 2_000_000, "the writer goes on");
        if steps % period == 0 && read_all() >= wanted {
            break;
        }
        // SAFETY: no memory is involved.
        assert_eq!(unsafe { libc::ptrace(libc::PTRACE_SINGLESTEP, child, none, none) }, 0);
    }
    let before = read_all();
    // SAFETY: as above.
    unsafe { libc::kill(child, libc::SIGKILL) };
    assert!(libc::WIFSIGNALED(wait()));
    assert_eq!(read_all(), before, "a death adds no record");
}

#[test]
fn a_reader_sees_only_whole_records_in_order_between_any_two_instructions_of_their_writer() {
    follow_writer(1, RECORDS);
    // A reader that lags finds the ring full, and its loans still as they were written.
    follow_writer(20_000, RECORDS - 5);
}
