//! Enums that are written as fixed words, in settings, events and metrics.

/// An enum that [`words!`] declared.
pub(crate) trait Word: Copy {
    fn from_word(word: &str) -> Option<Self>;

    fn as_str(self) -> &'static str;
}

/// Declares an enum whose variants are written as fixed words. The first is the default.
macro_rules! words {
    ($(#[doc = $about:literal])* $name:ident {
        $(#[doc = $first_doc:literal])+ $first:ident = $first_word:literal,
        $($(#[doc = $doc:literal])+ $variant:ident = $word:literal,)+
    }) => {
        $(#[doc = $about])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $(#[doc = $first_doc])+
            #[default]
            $first,
            $($(#[doc = $doc])+ $variant,)+
        }

        impl $name {
            /// Every variant, in order.
            pub const ALL: &'static [Self] = &[Self::$first, $(Self::$variant),+];
            /// The words for [`ALL`](Self::ALL).
            pub const WORDS: &'static [&'static str] = &[$first_word, $($word),+];

            /// The word for this variant.
            pub const fn as_str(self) -> &'static str {
                match self {
                    Self::$first => $first_word,
                    $(Self::$variant => $word,)+
                }
            }

            /// The variant for a word, whatever its case and separators.
            pub fn from_word(word: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|variant| $crate::base::text::same_word(variant.as_str(), word))
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl $crate::base::words::Word for $name {
            fn from_word(word: &str) -> Option<Self> {
                Self::from_word(word)
            }

            fn as_str(self) -> &'static str {
                self.as_str()
            }
        }
    };
}
pub(crate) use words;
