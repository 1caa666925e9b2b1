//! Prints what a packet's check costs its sender and its receiver, beside one copy of its bytes.

use std::hint::black_box;
use std::time::Instant;

use ftcore_proto::memory::Pool;
use ftcore_proto::packet::{Arrival, PacketBuilder, PacketKind};
use ftcore_proto::plan::{LARGE_CHUNK, SMALL_CHUNK};

/// The least mean nanoseconds that `work` took, over batches of inputs that fit in the cache.
fn best<T, U>(bytes: usize, mut make: impl FnMut() -> T, mut work: impl FnMut(T) -> U) -> f64 {
    let batch = ((16 << 10) / (bytes + 128)).max(1);
    let mut once = || {
        let inputs: Vec<T> = (0..batch).map(|_| make()).collect();
        let start = Instant::now();
        inputs.into_iter().for_each(|input| drop(black_box(work(input))));
        start.elapsed().as_secs_f64() * 1e9 / batch as f64
    };
    (0..2000).map(|_| once()).fold(f64::INFINITY, f64::min)
}

fn main() {
    let pool = Pool::default();
    println!("| Body | Nanoseconds to seal | To check | To copy |\n|---|---|---|---|");
    for bytes in [8, 1024, SMALL_CHUNK, LARGE_CHUNK] {
        let (body, mut target) = (vec![7; bytes], vec![0; bytes]);
        let build = || PacketBuilder::with_body(&pool, PacketKind::BATCH, &body);
        let sent = build().seal();
        let receive = || {
            let mut arrival = Arrival::new(&pool, sent.bytes().len());
            arrival.bytes_mut().copy_from_slice(sent.bytes());
            arrival
        };
        let seal = best(bytes, build, PacketBuilder::seal);
        let check = best(bytes, receive, |arrival| arrival.check().expect("it is whole"));
        let copy = best(bytes, || (), |()| black_box(&mut target).copy_from_slice(&body));
        println!("| {bytes} | {seal:.0} | {check:.0} | {copy:.0} |");
    }
}
