// The H -> mumu cuts, weighted cutflow and mass histogram as one compiled RDataFrame graph.
// Usage: PROGRAM FILE. Answers each line "fill" with the bins, and "trim" by freeing memory.
#include <ROOT/RDataFrame.hxx>
#include <ROOT/RVec.hxx>

#include <cmath>
#include <iomanip>
#include <iostream>
#include <string>
#include <vector>
#ifdef __GLIBC__
#include <malloc.h>
#endif

using Floats = const ROOT::RVecF &;
using Ints = const ROOT::RVecI &;

struct Particle {
  float pt, eta, phi;
  double mass;
};
using Particles = ROOT::RVec<Particle>;

double pair_mass(const Particle &a, const Particle &b) {
  double x = 0, y = 0, z = 0, energy = 0;
  for (const Particle &p : {a, b}) {
    const double pt = p.pt, pz = pt * std::sinh(double(p.eta));
    x += pt * std::cos(double(p.phi));
    y += pt * std::sin(double(p.phi));
    z += pz;
    energy += std::sqrt(pt * pt + pz * pz + p.mass * p.mass);
  }
  return std::sqrt(std::max(energy * energy - x * x - y * y - z * z, 0.0));
}

bool apart(float eta, float phi, const Particle &muon) {
  const double turn = std::abs(phi - muon.phi), around = std::min(turn, 2 * M_PI - turn);
  return (eta - muon.eta) * (eta - muon.eta) + around * around > 0.16;
}

std::vector<double> fill(const char *path) {
  ROOT::RDF::RNode events = ROOT::RDataFrame("Events", path);
  std::vector<ROOT::RDF::RResultPtr<float>> cutflow{events.Sum<float>("genWeight")};
  auto define = [&](const char *name, auto value, const ROOT::RDF::ColumnNames_t &columns) {
    events = events.Define(name, value, columns);
  };
  auto cut = [&](auto passes, const ROOT::RDF::ColumnNames_t &columns) {
    events = events.Filter(passes, columns);
    cutflow.push_back(events.Sum<float>("genWeight"));
  };

  define("good", [](Floats pt, Floats eta, const ROOT::RVecB &medium, Floats isolation) {
    ROOT::RVecI good;
    for (size_t i = 0; i < pt.size(); ++i)
      if (pt[i] > 20 && std::abs(eta[i]) < 2.4f && medium[i] && isolation[i] >= 0 &&
          isolation[i] < 0.25f)
        good.push_back(i);
    return good;
  }, {"Muon_pt", "Muon_eta", "Muon_mediumId", "Muon_pfRelIso04_all"});
  cut([](Ints good) { return good.size() == 2; }, {"good"});
  cut([](Ints good, Ints charge) { return charge[good[0]] != charge[good[1]]; },
      {"good", "Muon_charge"});
  cut([](Floats pt, Floats eta, Ints quality) {
    for (size_t i = 0; i < pt.size(); ++i)
      if (pt[i] > 20 && std::abs(eta[i]) < 2.5f && quality[i] >= 2) return false;
    return true;
  }, {"Electron_pt", "Electron_eta", "Electron_cutBased"});

  define("muons", [](Ints good, Floats pt, Floats eta, Floats phi) {
    Particles muons;
    for (int i : good) muons.push_back({pt[i], eta[i], phi[i], 0.1056583755});
    return muons;
  }, {"good", "Muon_pt", "Muon_eta", "Muon_phi"});
  // The file's jets are already in falling pT.
  define("jets", [](const Particles &muons, Floats pt, Floats eta, Floats phi) {
    ROOT::RVecI jets;
    for (size_t i = 0; i < pt.size(); ++i)
      if (pt[i] > 25 && std::abs(eta[i]) < 4.7f && apart(eta[i], phi[i], muons[0]) &&
          apart(eta[i], phi[i], muons[1]))
        jets.push_back(i);
    return jets;
  }, {"muons", "Jet_pt", "Jet_eta", "Jet_phi"});
  cut([](Ints jets, Floats eta, Floats tag) {
    for (int i : jets)
      if (tag[i] > 0.2783f && std::abs(eta[i]) < 2.5f) return false;
    return true;
  }, {"jets", "Jet_eta", "Jet_btagDeepFlavB"});
  cut([](Ints jets, Floats pt, Floats eta, Floats phi, Floats mass) {
    if (jets.size() < 2 || std::abs(eta[jets[0]] - eta[jets[1]]) <= 2.5f) return true;
    auto jet = [&](int i) { return Particle{pt[i], eta[i], phi[i], mass[i]}; };
    return pair_mass(jet(jets[0]), jet(jets[1])) <= 400;
  }, {"jets", "Jet_pt", "Jet_eta", "Jet_phi", "Jet_mass"});

  define("mass", [](const Particles &muons) { return pair_mass(muons[0], muons[1]); }, {"muons"});
  cut([](double mass) { return mass >= 110 && mass < 150; }, {"mass"});
  auto histogram = events.Histo1D<double, float>({"mass", "", 800, 110, 150}, "mass", "genWeight");
  return {histogram->GetArray() + 1, histogram->GetArray() + 801};
}

int main(int, char **arguments) {
  for (std::string request; std::getline(std::cin, request); std::cout << std::endl) {
    if (request == "fill")
      for (double bin : fill(arguments[1])) std::cout << std::setprecision(17) << bin << ' ';
#ifdef __GLIBC__
    if (request == "trim") malloc_trim(0);
#endif
  }
}
