//! Functions that are not inlined.

use filter_common::{address::Family, lists::Link, verdict::Decision};

/// What a subprogram can take. The verifier knows only numbers and pointers.
pub trait Argument: Sized {
    type Raw: Copy;

    fn into_raw(self) -> Self::Raw;

    /// `None` for a null pointer, which the verifier wants to see ruled out.
    ///
    /// # Safety
    /// `raw` must come from [`Self::into_raw`].
    unsafe fn from_raw(raw: Self::Raw) -> Option<Self>;
}

/// An argument that can also be returned.
pub trait Number {
    fn to_number(self) -> u32;
    fn from_number(number: u32) -> Self;
}

impl<T> Argument for &T {
    type Raw = *const T;

    fn into_raw(self) -> Self::Raw {
        self
    }

    unsafe fn from_raw(raw: Self::Raw) -> Option<Self> {
        // SAFETY: the pointer was this reference.
        unsafe { raw.as_ref() }
    }
}

impl<T> Argument for &mut T {
    type Raw = *mut T;

    fn into_raw(self) -> Self::Raw {
        self
    }

    unsafe fn from_raw(raw: Self::Raw) -> Option<Self> {
        // SAFETY: the pointer was this reference.
        unsafe { raw.as_mut() }
    }
}

macro_rules! numbers {
    ($($type:ty: $into:expr, $from:expr;)*) => {$(
        impl Number for $type {
            fn to_number(self) -> u32 {
                ($into)(self)
            }

            fn from_number(number: u32) -> Self {
                ($from)(number)
            }
        }

        impl Argument for $type {
            type Raw = u32;

            fn into_raw(self) -> u32 {
                self.to_number()
            }

            unsafe fn from_raw(raw: u32) -> Option<Self> {
                Some(Number::from_number(raw))
            }
        }
    )*};
}

numbers! {
    (): |()| 0, |_| ();
    bool: u32::from, |raw| raw != 0;
    u32: |it| it, |raw| raw;
    u16: u32::from, |raw| raw as u16;
    Decision: |it: Decision| it.0, Decision;
    Family: |it| it as u32, |raw| Family::from_number(raw as u8);
    Link: |it: Link| it.0, Link;
    Option<Decision>: |it: Option<Decision>| it.map_or(0, |it| it.0 + 1),
        |raw: u32| raw.checked_sub(1).map(Decision);
}

/// Defines a *global* BPF function, of up to five [`Argument`]s. A `Context` counts as three.
///
/// The verifier checks such a function once, where it checks inlined code again for each way of
/// reaching it. Subprograms that do not call each other also share their part of the stack.
macro_rules! subprogram {
    ($(#[$doc:meta])* $visibility:vis fn $name:ident(
        $cx:ident: &Context $(, $argument:ident: $type:ty)* $(,)?
    ) $(-> $result:ty)? $body:block) => {
        $(#[$doc])*
        $visibility fn $name(cx: &Context $(, $argument: $type)*) $(-> $result)? {
            $crate::platform::subprogram!(fn $name(
                xdp: $crate::platform::Xdp,
                generation: &filter_common::generation::Generation,
                packet: &$crate::parse::Packet
                $(, $argument: $type)*
            ) $(-> $result)? {
                let $cx = &Context { xdp, generation, packet, is_in_memory: true };
                $body
            });
            cx.in_memory(|it| $name(it.xdp, it.generation, it.packet $(, $argument)*))
        }
    };
    ($(#[$doc:meta])* $visibility:vis fn $name:ident(
        $($argument:ident: $type:ty),* $(,)?
    ) $(-> $result:ty)? $body:block) => {
        $(#[$doc])*
        #[expect(unsafe_code, reason = "references cross the call as pointers")]
        $visibility fn $name($($argument: $type),*) $(-> $result)? {
            use $crate::platform::{Argument, Number, keep};

            fn body($($argument: $type),*) $(-> $result)? $body

            #[unsafe(no_mangle)]
            #[inline(never)]
            unsafe extern "C" fn $name($($argument: <$type as Argument>::Raw),*) -> u32 {
                $(
                    // The verifier wants every argument set, so none may be optimised away.
                    keep($argument as usize as u64);
                    // SAFETY: the only caller is below.
                    let Some($argument) = (unsafe { Argument::from_raw($argument) }) else {
                        return 0;
                    };
                )*
                body($($argument),*).to_number()
            }

            // SAFETY: the arguments come from `into_raw`.
            Number::from_number(unsafe { $name($($argument.into_raw()),*) })
        }
    };
}

pub(crate) use subprogram;
