// aco as a tool of rocprofiler-sdk, and as a back end of the hub. The SDK accepts configuration
// only while it initialises its tools, so everything is set up then and windows only start and stop
// a context.

#include <atomic>
#include <filesystem>
#include <string>

#include "gpu/hub/hub.hpp"
#include "gpu/rocm/device_work.hpp"
#include "gpu/rocm/hazards.hpp"
#include "gpu/rocm/hip_calls.hpp"
#include "gpu/rocm/leak.hpp"
#include "gpu/rocm/other_tools.hpp"
#include "gpu/rocm/program_events.hpp"

namespace aco::gpu::rocm {
namespace {

constexpr const char* kDoctor = ". Run `aco doctor --gpu`.";
constexpr const char* kNoRegister =
    "the ROCm runtime started without looking for tools. Use AMD's build of ROCm 7 or later, which "
    "has rocprofiler-register.";

// Waiting lasts from arming until the runtime looks for tools. A window may open in that time.
enum class Stage { Waiting, Ready, Over };

bool has_driver_open() noexcept try {
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const std::filesystem::path target = std::filesystem::read_symlink(entry, error);
    if (target.filename() == "kfd" && target.parent_path().filename() == "dev") return true;
  }
  return false;
} catch (const std::exception&) {
  return false;
}

// Whether collect/gpu/rocm.py has loaded this library, and not only the SDK.
std::atomic<bool> armed = false;

void check_hazards() noexcept;

// It has no lock: the SDK may call it from inside dlopen, and the process may fork at any time.
class Tool final : public Backend {
 public:
  bool start() noexcept override {
    wanted_ = true;
    return stage_ == Stage::Waiting || (stage_ == Stage::Ready && apply());
  }

  void stop() noexcept override {
    wanted_ = false;
    if (stage_ == Stage::Ready) apply();
    if (stage_ == Stage::Over || runtime_has_started()) return;
    const char* const forked = hazard_of_fork();
    if ((armed || forked) && has_driver_open()) report_off(forked ? forked : kNoRegister);
  }

  std::string why_not(Window window) override { return why_leak_forbids(window); }

  bool collect(bool last) noexcept override {
    return stage_ != Stage::Ready || collect_device_work(last);
  }

  bool runtime_started() const noexcept override { return runtime_has_started(); }

  void add_to_hub() noexcept {
    if (!added_.exchange(true)) add_backend(*this);
  }

  void configure() {
    rocprofiler_context_id_t always = {};
    ACO_ROCM_CALL(create_context, &always);
    follow_runtime(always, check_hazards);
    ACO_ROCM_CALL(create_context, &windows_);
    trace_kernels(windows_);
    add_if_possible("copies", trace_copies, windows_);
    add_if_possible("HIP calls", trace_hip_calls, windows_);
    // Not between windows, because the SDK leaks for each range as it does for each call.
    add_if_possible("ROCTx ranges", follow_ranges, windows_);
    ACO_ROCM_CALL(start_context, always);
    stage_ = Stage::Ready;
    if (wanted_) apply();
  }

  void end() noexcept { stage_ = Stage::Over; }

  // Before there is a queue, so that stopping is safe in every version.
  void give_up() noexcept {
    end();
    apply();
  }

 private:
  static void add_if_possible(const char* what, void (*add)(rocprofiler_context_id_t),
                              rocprofiler_context_id_t context) try {
    add(context);
  } catch (const std::runtime_error& error) {
    report_warning(std::string(what) + " are not recorded: " + error.what() + kDoctor);
  }

  // The hub's thread and the SDK's may both be here. Whichever is last leaves what is wanted.
  bool apply() noexcept try {
    const auto is_wanted = [this] { return wanted_ && stage_ == Stage::Ready; };
    for (bool wanted = is_wanted();; wanted = !wanted) {
      abandon_open_ranges();
      if (wanted) {
        ACO_ROCM_CALL(start_context, windows_);
      } else {
        note_window_closed();
        // Fails only for a context that is stopped already.
        sdk.stop_context(windows_);
      }
      if (wanted == is_wanted()) return true;
    }
  } catch (const std::exception& error) {
    report_off(error.what() + std::string(kDoctor));
    return false;
  }

  std::atomic<Stage> stage_ = Stage::Waiting;
  std::atomic<bool> wanted_ = false, added_ = false;
  rocprofiler_context_id_t windows_ = {};
};

Tool& tool = *new Tool;
std::atomic<bool> called_by_sdk = false;

// As HSA starts. Only now is it known that a forked child uses the GPU.
void check_hazards() noexcept {
  const char* hazard = hazard_of_fork();
  if (!hazard) hazard = hazard_of_queues();
  if (hazard) tool.give_up();
  rejoin_after_fork();
  if (hazard) report_off(hazard);
}

// The session comes second: it starts the hub's thread, which may need the loader's lock, and this
// thread may hold that.
void join_hub() noexcept {
  tool.add_to_hub();
  join_offered_session();
}

void refuse(const std::string& reason) noexcept {
  tool.end();
  join_hub();
  report_off(reason);
}

// The SDK's finaliser is never used: with one tool, it shuts the SDK down for good.
int initialize(rocprofiler_client_finalize_t, void*) try {
  tool.configure();
  join_hub();
  read_leak_limit();
  return 0;
} catch (const std::exception& error) {
  refuse(error.what() + std::string(kDoctor));
  return -1;
}

// At exit, after the SDK has waited for the queues. It refuses a flush from then on.
void finalize(void*) {
  finish();
  tool.end();
}

}  // namespace
}  // namespace aco::gpu::rocm

using namespace aco::gpu;

extern "C" {

ACO_EXPORT rocm::rocprofiler_tool_configure_result_t* rocprofiler_configure(
    uint32_t version, const char* version_text, uint32_t,
    rocm::rocprofiler_client_id_t* client) try {
  // Merely asking for kernels slows every queue for good, and nothing would record them.
  if (!rocm::armed && offered_session_has_ended()) return nullptr;
  if (rocm::called_by_sdk.exchange(true)) {
    report_warning(
        "the process has two copies of rocprofiler-sdk, so kernels may be missing. Set "
        "ROCPROFILER_REGISTER_LIBRARY to the one that the framework uses.");
    return nullptr;
  }
  // Before `client` is touched: 0.x lays it out differently.
  if (version / 10000 != 1) {
    throw std::runtime_error(std::string("rocprofiler-sdk is version ") + version_text +
                             " and aco needs 1.x. Install ROCm 7 or later.");
  }
  rocm::load_sdk(__builtin_return_address(0));
  rocm::watch_for_hazards(version);
  rocm::note_tools_found();
  client->name = "aco";
  static rocm::rocprofiler_tool_configure_result_t result = {sizeof result, rocm::initialize,
                                                             rocm::finalize, nullptr};
  return &result;
} catch (const std::exception& error) {
  rocm::refuse(error.what());
  return nullptr;
}

// For collect/gpu/rocm.py.
ACO_EXPORT bool aco_rocm_called_by_sdk() noexcept { return rocm::called_by_sdk; }
ACO_EXPORT void aco_rocm_expect_sdk() noexcept { rocm::armed = true; }
ACO_EXPORT void aco_rocm_arm() noexcept { rocm::tool.add_to_hub(); }
ACO_EXPORT void aco_rocm_warn(const char* message) noexcept { report_warning(message); }
}
