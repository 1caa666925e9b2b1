//! Contexts, threads and the swap on x86-64.
//!
//! A *context* is a stack pointer. Above it lie the registers that a call must keep, and where to return to.

use std::arch::{asm, is_x86_feature_detected, naked_asm};
use std::ffi::c_void;

use super::{CONTINUE, COPY, SwapStep};

pub const IS_SUPPORTED: bool = true;
pub const RSEQ_SIGNATURE: usize = 0x5305_3053;
const RED_ZONE: i64 = 128;
const ARCH_SET_FS: usize = 0x1002;

/// Those that a library may have chosen its code by.
pub fn features() -> Vec<String> {
    macro_rules! present {
        ($($name:tt)*) => { [$(is_x86_feature_detected!($name).then_some($name)),*] };
    }
    let all = present!(
        "sse3" "ssse3" "sse4.1" "sse4.2" "sse4a" "popcnt" "lzcnt" "movbe" "cmpxchg16b" "bmi1" "bmi2"
        "adx" "aes" "pclmulqdq" "sha" "rdrand" "rdseed" "rtm" "xsave" "xsavec" "f16c" "fma" "avx"
        "avx2" "avxvnni" "avxifma" "gfni" "vaes" "vpclmulqdq" "avx512f" "avx512cd" "avx512bw"
        "avx512dq" "avx512vl" "avx512ifma" "avx512vbmi" "avx512vbmi2" "avx512vnni" "avx512bitalg"
        "avx512vpopcntdq" "avx512bf16" "avx512fp16"
    );
    all.into_iter().flatten().map(String::from).collect()
}

pub fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: the first word of a thread's block is its own address.
    unsafe { asm!("mov {}, fs:0", out(reg) pointer, options(nostack, readonly)) };
    pointer
}

pub fn set_thread_pointer(pointer: usize) -> SwapStep {
    SwapStep { number: libc::SYS_arch_prctl, arguments: [ARCH_SET_FS, pointer, 0, 0, 0, 0] }
}

/// Calls `work` with a context, and returns false. It returns true in a process that goes on from that
/// context, with the memory as it was while `work` ran.
pub fn with_context(mut work: &mut dyn FnMut(usize)) -> bool {
    extern "C" fn call(work: *mut c_void, context: usize) {
        // SAFETY: it is the argument below, which outlives this call.
        unsafe { (*work.cast::<&mut dyn FnMut(usize)>())(context) }
    }
    // SAFETY: it keeps the registers that a call must, whichever way it returns.
    unsafe { save((&raw mut work).cast(), call) }
}

#[unsafe(naked)]
unsafe extern "C" fn save(work: *mut c_void, call: extern "C" fn(*mut c_void, usize)) -> bool {
    naked_asm!(
        "push rbp; push rbx; push r12; push r13; push r14; push r15",
        "sub rsp, 8; stmxcsr [rsp]; fnstcw [rsp + 4]",
        "mov rax, rsi; mov rsi, rsp; call rax",
        "add rsp, 56; xor eax, eax; ret",
    )
}

/// Goes on from the context that the stack pointer is.
#[unsafe(naked)]
unsafe extern "C" fn load() -> ! {
    naked_asm!(
        "ldmxcsr [rsp]; fldcw [rsp + 4]; add rsp, 8",
        "pop r15; pop r14; pop r13; pop r12; pop rbx; pop rbp",
        "mov eax, 1; ret",
    )
}

/// Starts a thread that goes on from a context. Returns its id, or an error's negated number.
///
/// # Safety
/// The context's stack and the thread's block are as they were, and no other thread uses them.
#[unsafe(naked)]
pub unsafe extern "C" fn start_thread(context: usize, thread_pointer: usize) -> isize {
    naked_asm!(
        "mov r8, rsi; mov rsi, rdi; mov edi, {flags}; xor edx, edx; xor r10d, r10d",
        "mov eax, {clone}; syscall",
        "test rax, rax; jz {load}; ret",
        flags = const libc::CLONE_VM | libc::CLONE_FS | libc::CLONE_FILES | libc::CLONE_SIGHAND
            | libc::CLONE_THREAD | libc::CLONE_SYSVSEM | libc::CLONE_SETTLS,
        clone = const libc::SYS_clone,
        load = sym load,
    )
}

/// Carries out steps until one is `CONTINUE`. It uses no stack and no other memory. If a call fails there is
/// no process left to tell of it, so it dies as if it had been lost.
///
/// # Safety
/// The steps leave this code and themselves mapped, and make a process that can go on from the last.
#[unsafe(naked)]
pub unsafe extern "C" fn swap(steps: *const SwapStep) -> ! {
    naked_asm!(
        "lea rbx, [rdi - {size}]",
        "2: add rbx, {size}",
        "mov rax, [rbx]; mov rdi, [rbx + 8]; mov rsi, [rbx + 16]; mov rdx, [rbx + 24]",
        "mov r10, [rbx + 32]; mov r8, [rbx + 40]; mov r9, [rbx + 48]",
        "cmp rax, {copy}; jne 3f",
        "mov rcx, rdx; rep movsb; jmp 2b",
        "3: cmp rax, {go_on}; jne 4f",
        "mov rsp, rdi; jmp {load}",
        "4: syscall; cmp rax, -4096; jbe 2b",
        "mov eax, {getpid}; syscall; mov edi, eax; mov esi, {signal}; mov eax, {kill}; syscall; ud2",
        size = const size_of::<SwapStep>(),
        copy = const COPY,
        go_on = const CONTINUE,
        getpid = const libc::SYS_getpid,
        signal = const libc::SIGKILL,
        kill = const libc::SYS_kill,
        load = sym load,
    )
}

/// Has a thread make a call again that a signal has ended with `EINTR`. `waited` is the number of the call
/// that the thread was seen in, and the address after it.
///
/// # Safety
/// The kernel has given the context to a handler.
pub unsafe fn restart_call(context: &mut libc::ucontext_t, waited: Option<(i64, usize)>) {
    use libc::{REG_R10, REG_RAX, REG_RCX, REG_RDI, REG_RDX, REG_RIP, REG_RSI};
    let registers = &mut context.uc_mcontext.gregs;
    let [next, after_call, result] = [REG_RIP, REG_RCX, REG_RAX].map(|it| registers[it as usize]);
    // `syscall` leaves its own end in the second.
    if next != after_call || result != -i64::from(libc::EINTR) {
        return;
    }
    // SAFETY: the thread has just run the call, which is no function's first instruction.
    let number = match (waited, unsafe { *((next - 7) as *const [u8; 7]) }) {
        (_, [0xb8, low, high, 0, 0, 0x0f, 0x05]) => u16::from_le_bytes([low, high]).into(),
        (Some((number, place)), _) if place == next as usize => number,
        _ => return,
    };
    let is_relative = registers[REG_RSI as usize] & i64::from(libc::TIMER_ABSTIME) == 0;
    let sleep = match number {
        libc::SYS_nanosleep => Some((REG_RDI, REG_RSI)),
        libc::SYS_clock_nanosleep if is_relative => Some((REG_RDX, REG_R10)),
        _ => None,
    };
    match sleep.map(|(wanted, rest)| (wanted as usize, rest as usize)) {
        // From now on the kernel keeps what is left of the sleep. The C library's sleeps do not use
        // the far end of the red zone, and no handler touches that.
        Some((_, rest)) if registers[rest] == 0 => {
            registers[rest] = registers[libc::REG_RSP as usize] - RED_ZONE
        }
        Some((wanted, rest)) => registers[wanted] = registers[rest],
        None => {}
    }
    (registers[REG_RAX as usize], registers[REG_RIP as usize]) = (number, next - 2);
}

/// Code that jumps to an address.
pub fn jump_to(address: usize) -> Vec<u8> {
    [&[0x48, 0xb8][..], &address.to_le_bytes(), &[0xff, 0xe0]].concat()
}
