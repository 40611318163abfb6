#pragma once

#include "core/link/channel.hpp"
#include "daemon/engine/registry.hpp"

namespace aco::engine {

// The daemon's end of one connection: a recorder's, or a command's that has a request. It needs
// the registry's mutex.
class Connection {
 public:
  Connection(Registry& registry, uint64_t number, Fd socket, int pid, uid_t uid);
  Connection(const Connection&) = delete;
  ~Connection();

  // Deals with one message, if one has come.
  void serve();
  // Finds out whether the client has died or left, and in the first case takes what is in its
  // rings.
  void check(int64_t now_ns);

  // Sends the terms, the first time with a welcome. Only once its process has a session.
  void send_terms();
  void refuse(const char* cause, std::string_view why);
  // Asks for all that is in the rings. If it has asked already, it only wakes the client again.
  void prompt();
  void open_window(int64_t duration_ns);
  void reply(int answer_file);
  void close() noexcept;

  int socket() noexcept { return channel_.socket().get(); }
  bool listens() const noexcept { return state_ == State::New || state_ == State::Recording; }
  bool is_closed() const noexcept { return state_ == State::Closed; }
  bool is_prompted() const noexcept { return prompted_ && listens(); }
  Process* process() const noexcept { return process_; }
  wire::Role role() const noexcept { return role_; }
  User& user() const noexcept { return user_; }

 private:
  // Leaving: a recorder has stopped talking, and has yet to die or to take its rings back.
  enum class State { New, Asking, Recording, Leaving, Closed };

  void greet(wire::Message& message);
  Process& find_or_add_process(const wire::Hello& hello, std::string greeting);
  void take_offer(wire::Message& message);
  // Roll-ups of the steps in the client's tally, and if asked of those still in its rings.
  std::vector<NamedRollup> read_missed_steps(bool with_rings);
  void count_missed_steps(std::vector<NamedRollup> missed);
  // The same for a client that has ended. False while another process is recovering its rings.
  bool count_last_missed_steps(bool with_rings);
  // The client has stopped waiting for an answer.
  void abandon_offer();
  // False if the runs are not in the arena, or the client no longer wants the batch taken.
  bool take(wire::Offer offer, const std::vector<wire::Run>& runs, const Track::Consent& consent);
  void recover();
  // Whether the records in the rings are this connection's to store, should the client die.
  bool serves_rings() const noexcept;
  // Asks a recorder that has steps long open for all that it has, to learn whether they still are.
  void confirm_open_steps(int64_t now_ns);
  void stop_listening() noexcept;

  Registry& registry_;
  const uint64_t number_;
  wire::Channel channel_;
  const int pid_;
  const uid_t uid_;
  User& user_;
  std::shared_ptr<char> seat_;
  // A tally of missed steps that began by then is counted, or is an earlier daemon's.
  int64_t counted_until_ns_;
  const int64_t opened_ns_ = boot_ns();
  State state_ = State::New;

  std::optional<RemoteArena> arena_;
  Fd refused_file_;
  Process* process_ = nullptr;
  std::string greeting_;  // Only while there is no process to hold it.
  wire::Role role_ = wire::Role::Steps;
  uint64_t token_ = 0, last_batch_ = 0;
  int64_t prompted_ns_ = 0;
  int unanswered_checks_ = 0, checks_during_recovery_ = 0, checks_while_dying_ = 0;
  bool welcomed_ = false, prompted_ = false, recovered_ = false, has_taken_offer_ = false;
};

}  // namespace aco::engine
