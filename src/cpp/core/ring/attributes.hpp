#pragma once

// The limits and flags of attribute records. spool/attributes.py reads the flags.

#include "core/ring/records.hpp"

namespace aco {

constexpr size_t kMostAttributes = 32;  // Distinct keys of one step or span.
constexpr size_t kMostAttributeBytes = 256;
static_assert(kMostAttributeBytes <= decltype(LongAttributeRecord::text_value)::kCapacity);

// Of the records with one step, span and key, the one with the latest start_ns counts.
enum AttributeFlag : int32_t {
  kIsBoolean = 1 << 0,  // Its int_value is 0 or 1.
  kWasCut = 1 << 1,     // Its text was too long, and ends in "...".
  // It has no key or value, and only counts an attribute that was over a limit.
  kIsExcess = 1 << 2,
};

}  // namespace aco
