#include "core/ring/arena.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <stdexcept>

namespace aco {
namespace {

constexpr size_t kFewestPages = 64;
// Squeezed below this, rings would overflow under a light load.
constexpr size_t kFewestPagesWhenSqueezed = 320;
// Enough for a process that serves one request and ends.
constexpr size_t kFirstPages = 8;
// Bounds how long a writer, or a thread of the host that maps memory, waits for the arena to grow.
constexpr size_t kMostPagesAtOnce = 64;

size_t pages_in(size_t ring_bytes) {
  return std::clamp(ring_bytes / kPageBytes / 64 * 64, kFewestPages, kMaxPages);
}

size_t allowed_bytes(const std::string& folder) {
  struct statvfs space;
  if (statvfs(folder.c_str(), &space) != 0) throw_errno("cannot use", folder);
  // A tmpfs without a limit reports no blocks at all.
  const size_t share = space.f_blocks ? space.f_bavail / 4 * space.f_frsize : SIZE_MAX;
  // Going past the file size limit would raise SIGXFSZ in the host's thread.
  rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_FSIZE, &limit);
  return std::min<size_t>(share, limit.rlim_cur);
}

size_t pages_that_fit(const std::string& folder, size_t wanted) {
  const size_t allowed = allowed_bytes(folder);
  for (size_t pages = wanted; pages >= std::min(wanted, kFewestPagesWhenSqueezed); pages -= 64) {
    if (ArenaOffsets(pages).file_bytes <= allowed) return pages;
  }
  errno = ENOSPC;
  throw_errno("cannot reserve rings in", folder);
}

}  // namespace

std::string Arena::file_prefix() { return "aco-" + std::to_string(geteuid()) + "-"; }

Arena::Arena(std::string path, Mapping memory, size_t page_count)
    : path_(std::move(path)),
      memory_(std::move(memory)),
      page_count_(page_count),
      offsets_(page_count) {}

std::shared_ptr<Arena> Arena::create(const std::string& folder, size_t ring_bytes,
                                     const ArenaOrigin& origin) {
  const size_t pages = pages_that_fit(folder, pages_in(ring_bytes));
  const size_t size = ArenaOffsets(pages).file_bytes;
  const std::string path = folder + "/" + file_prefix() + std::to_string(origin.pid) + "-" +
                           std::to_string(origin.start_ns) + ".rings";
  const Fd file = Fd::open(path, O_RDWR | O_CREAT | O_EXCL, 0600);
  if (!file) throw_errno("cannot create", path);
  try {
    std::optional<Lease> lease = Lease::try_take(path, kOwnerLease);
    if (!lease) throw_errno("cannot lock", path);
    if (ftruncate(file.get(), static_cast<off_t>(size)) != 0) throw_errno("cannot reserve", path);
    std::shared_ptr<Arena> arena(new Arena(path, Mapping::shared(file, size, path), pages));
    arena->owner_lease_ = std::move(lease);
    arena->initialise(origin);
    return arena;
  } catch (...) {
    unlink(path.c_str());
    throw;
  }
}

std::shared_ptr<Arena> Arena::create_private(size_t ring_bytes, const ArenaOrigin& origin) {
  const size_t pages = pages_in(ring_bytes);
  std::shared_ptr<Arena> arena(new Arena("", Mapping::anonymous(ArenaOffsets(pages).end), pages));
  arena->initialise(origin);
  return arena;
}

bool Arena::reserve_pages(size_t count) const noexcept {
  count = std::min(count, page_count_);
  for (size_t from; (from = reserved_pages_.load(std::memory_order_relaxed)) < count;) {
    const size_t more = std::min(count - from, kMostPagesAtOnce);
    if (!memory_.populate(offsets_.states + from * sizeof(PageState), more * sizeof(PageState)) ||
        !memory_.populate(offsets_.pages + from * kPageBytes, more * kPageBytes)) {
      out_of_memory_.store(true, std::memory_order_relaxed);
      return false;
    }
    reserved_pages_.compare_exchange_strong(from, from + more, std::memory_order_relaxed);
  }
  out_of_memory_.store(false, std::memory_order_relaxed);
  return true;
}

bool Arena::grow_to_hold(size_t page) const noexcept {
  if (page < reserved_pages_.load(std::memory_order_relaxed)) return true;
  return !out_of_memory_.load(std::memory_order_relaxed) &&
         reserve_pages(page + std::clamp(page, kFirstPages, kMostPagesAtOnce));
}

bool Arena::reserve_names(size_t from, size_t to) const noexcept {
  return memory_.populate(offsets_.names + from, to - from);
}

std::byte* Arena::missed_copy(uint32_t copy, size_t size_bytes) const noexcept {
  if (copy < 1 || copy > 2 || memory_.size_bytes() < offsets_.file_bytes) return nullptr;
  const size_t offset = offsets_.end + (copy - 1) * kMissedCopyBytes;
  return memory_.populate(offset, size_bytes) ? at<std::byte>(offset) : nullptr;
}

void Arena::set_space_aside() const noexcept {
  if (const Fd file = Fd::open(path_, O_RDWR | O_NOFOLLOW)) {
    fallocate(file.get(), 0, 0, static_cast<off_t>(offsets_.end));
  }
}

void Arena::initialise(const ArenaOrigin& origin) {
  if (!memory_.populate(0, offsets_.bitmap + page_count_ / 8) || !reserve_pages(kFirstPages)) {
    errno = path_.empty() ? ENOMEM : ENOSPC;
    throw_errno("cannot reserve", path_.empty() ? "private memory" : path_);
  }
  header().page_count = page_count_;
  header().origin = origin_ = origin;
  // Release: whoever sees the magic sees a whole header.
  header().magic.store(kArenaMagic, std::memory_order_release);
}

std::shared_ptr<Arena> Arena::attach(const std::string& path) {
  const Fd file = Fd::open(path, O_RDWR | O_NOFOLLOW);
  struct stat status;
  if (!file || fstat(file.get(), &status) != 0) throw_errno("cannot open", path);
  const auto size = static_cast<size_t>(status.st_size);
  const std::runtime_error not_an_arena(path + " does not hold rings of this version of aco");
  if (size < sizeof(ArenaHeader)) throw not_an_arena;
  Mapping memory = Mapping::shared(file, size, path);
  const auto& header = *reinterpret_cast<const ArenaHeader*>(memory.data());
  if (!is_arena_magic(header.magic.load(std::memory_order_acquire))) throw not_an_arena;
  const size_t pages = header.page_count;
  if (pages % 64 || pages > kMaxPages || !ArenaOffsets(pages).fit(size)) throw not_an_arena;
  std::shared_ptr<Arena> arena(new Arena(path, std::move(memory), pages));
  arena->origin_ = header.origin;
  arena->origin_.spool_path[sizeof(ArenaOrigin::spool_path) - 1] = '\0';
  return arena;
}

std::shared_ptr<Arena> Arena::copy_states(const Fd& file, size_t page_count) {
  const ArenaOffsets offsets(page_count);
  Mapping memory = Mapping::anonymous(offsets.end);
  if (!file.read_at(memory.data(), offsets.names, 0)) return nullptr;
  std::shared_ptr<Arena> copy(new Arena("", std::move(memory), page_count));
  // However many pages the file claims to have in use, the copy stays small.
  size_t pages_left = 1 << 14;
  copy->for_each_claimed([&](size_t page) {
    std::atomic<uint32_t>& switches = copy->state(page).thread_switches;
    const size_t bytes = std::min<size_t>(switches, kMostThreadSwitches) * sizeof(ThreadSwitch);
    if (bytes == 0) return;
    const size_t start = offsets.pages + (page + 1) * kPageBytes - bytes;
    if (pages_left == 0 || !file.read_at(copy->at<char>(start), bytes, start)) {
      switches = 0;
      copy->state(page).tid = kNull;
    } else {
      --pages_left;
    }
  });
  return copy;
}

std::optional<std::string_view> Arena::name(NameId id) const noexcept {
  // Acquire: pairs with the release that publishes a name's bytes.
  const size_t used =
      std::min<size_t>(header().name_bytes.load(std::memory_order_acquire), kNameAreaBytes);
  const size_t start = size_t{id} * 4;
  if (id == kNoName || start > used) return std::nullopt;
  uint32_t length;
  std::memcpy(&length, name_area() + start - sizeof length, sizeof length);
  if (length > used - start) return std::nullopt;
  return std::string_view(name_area() + start, length);
}

size_t Arena::claim_page(bool essential) const noexcept {
  // The lowest free page, so that a light load keeps reusing memory that is in the cache.
  const size_t limit = essential ? page_count_ : page_count_ - page_count_ / 8;
  for (size_t word = 0; word * 64 < limit; ++word) {
    uint64_t bits = bitmap()[word].load(std::memory_order_relaxed);
    while (~bits) {
      const auto bit = static_cast<size_t>(__builtin_ctzll(~bits));
      if (word * 64 + bit >= limit || !grow_to_hold(word * 64 + bit)) return kNoPage;
      // Acquire: the drainer has finished reading the page that it released.
      if (bitmap()[word].compare_exchange_weak(bits, bits | uint64_t{1} << bit,
                                               std::memory_order_acquire,
                                               std::memory_order_relaxed)) {
        return word * 64 + bit;
      }
    }
  }
  return kNoPage;
}

uint64_t Arena::number_claim() const noexcept {
  const uint64_t claim = header().claims++;
  if (claim + 1 >= ring_at_claim_ && ring_at_claim_.exchange(UINT64_MAX) != UINT64_MAX) {
    header().bell.ring();
  }
  return claim;
}

void Arena::free_page(size_t page) const noexcept {
  // Release: pairs with claim_page.
  bitmap()[page / 64].fetch_and(~(uint64_t{1} << page % 64), std::memory_order_release);
}

size_t Arena::claimed_count() const noexcept {
  size_t count = 0;
  for (size_t word = 0; word < page_count_ / 64; ++word) {
    count +=
        static_cast<size_t>(__builtin_popcountll(bitmap()[word].load(std::memory_order_relaxed)));
  }
  return count;
}

void Arena::shrink() const noexcept {
  size_t pages_in_use = 0;
  for_each_claimed([&](size_t page) { pages_in_use = page + 1; });
  const size_t names_end = offsets_.names + header().name_bytes.load(std::memory_order_relaxed);
  const size_t pages_end = offsets_.pages + pages_in_use * kPageBytes;

  const Fd file = Fd::open(path_, O_RDWR | O_NOFOLLOW);
  struct stat before;
  if (!file || fstat(file.get(), &before) != 0) return;
  for (const auto& [from, to] : {std::pair(names_end, offsets_.pages), {pages_end, offsets_.end}}) {
    if (from >= to) continue;
    fallocate(file.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(from),
              static_cast<off_t>(to - from));
  }
  // Punching holes counts as a change, and would keep the file young for ever.
  const timespec times[] = {before.st_atim, before.st_mtim};
  futimens(file.get(), times);
}

bool Arena::remove_file() const noexcept {
  return path_.empty() || unlink(path_.c_str()) == 0 || errno == ENOENT;
}

void Arena::discard_records() const noexcept {
  // A tally of missed steps refers to the names.
  const size_t kept_from = header().missed_copy ? offsets_.names : offsets_.pages;
  madvise(at<char>(offsets_.states), kept_from - offsets_.states, MADV_REMOVE);
  madvise(at<char>(offsets_.pages), offsets_.end - offsets_.pages, MADV_REMOVE);
}

}  // namespace aco
