// ADL queries 5 to 8 as compiled RDataFrame graphs, with momenta made Cartesian once for each object.
// Usage: PROGRAM FILE QUERY. Answers each line "fill" with the bins, and "trim" by freeing memory.
#include <ROOT/RDataFrame.hxx>
#include <ROOT/RVec.hxx>

#include <array>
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
using Names = std::vector<std::string>;

struct Momentum {
  double x, y, z, t;
  Momentum operator+(const Momentum &o) const { return {x + o.x, y + o.y, z + o.z, t + o.t}; }
  double mass() const { return std::sqrt(std::max(t * t - x * x - y * y - z * z, 0.)); }
};

ROOT::RVec<Momentum> momenta(Floats pt, Floats eta, Floats phi, Floats mass) {
  ROOT::RVec<Momentum> found(pt.size());
  for (size_t i = 0; i < pt.size(); ++i) {
    double across = pt[i], z = across * std::sinh(eta[i]);
    found[i] = {across * std::cos(phi[i]), across * std::sin(phi[i]), z,
                std::sqrt(across * across + z * z + mass[i] * mass[i])};
  }
  return found;
}

Names of(const Names &collections, const Names &fields, Names more = {}) {
  Names names;
  for (auto &collection : collections)
    for (auto &field : fields) names.push_back(collection + "_" + field);
  names.insert(names.end(), more.begin(), more.end());
  return names;
}

bool has_pair(Floats pt, Floats eta, Floats phi, Floats mass, Ints charge) {
  auto p = momenta(pt, eta, phi, mass);
  for (size_t i = 0; i < p.size(); ++i)
    for (size_t j = i + 1; j < p.size(); ++j)
      if (charge[i] != charge[j] && std::abs((p[i] + p[j]).mass() - 90) < 30) return true;
  return false;
}

std::array<double, 2> trijet(Floats pt, Floats eta, Floats phi, Floats mass, Floats tag) {
  auto p = momenta(pt, eta, phi, mass);
  double best = INFINITY;
  size_t a = 0, b = 0, c = 0;
  for (size_t i = 0; i < p.size(); ++i)
    for (size_t j = i + 1; j < p.size(); ++j)
      for (size_t k = j + 1; k < p.size(); ++k)
        if (double away = std::abs((p[i] + p[j] + p[k]).mass() - 172.5); away < best)
          best = away, a = i, b = j, c = k;
  auto total = p[a] + p[b] + p[c];
  return {std::hypot(total.x, total.y), std::max({tag[a], tag[b], tag[c]})};
}

bool is_far(float eta, float phi, Floats pts, Floats etas, Floats phis) {
  for (size_t i = 0; i < pts.size(); ++i) {
    float around = std::abs(phi - phis[i]), along = eta - etas[i];
    around = std::min(around, float(2 * M_PI) - around);
    if (pts[i] > 10 && around * around + along * along < 0.16f) return false;
  }
  return true;
}

float sum_pt(Floats pt, Floats eta, Floats phi, Floats e_pt, Floats e_eta, Floats e_phi,
             Floats m_pt, Floats m_eta, Floats m_phi) {
  float total = 0;
  for (size_t i = 0; i < pt.size(); ++i)
    if (pt[i] > 30 && is_far(eta[i], phi[i], e_pt, e_eta, e_phi) &&
        is_far(eta[i], phi[i], m_pt, m_eta, m_phi))
      total += pt[i];
  return total;
}

// Negative if there is no pair.
double transverse_mass(Floats e_pt, Floats e_eta, Floats e_phi, Floats e_mass, Ints e_charge,
                       Floats m_pt, Floats m_eta, Floats m_phi, Floats m_mass, Ints m_charge,
                       float met, float met_phi) {
  auto p = Concatenate(momenta(e_pt, e_eta, e_phi, e_mass), momenta(m_pt, m_eta, m_phi, m_mass));
  auto flavour = Concatenate(e_charge * 11, m_charge * 13);
  auto pt = Concatenate(e_pt, m_pt), phi = Concatenate(e_phi, m_phi);
  double best = INFINITY;
  int a = -1, b = -1, third = -1, count = p.size();
  for (int i = 0; i < count; ++i)
    for (int j = i + 1; j < count; ++j)
      if (flavour[i] == -flavour[j])
        if (double away = std::abs((p[i] + p[j]).mass() - 91.2); away < best)
          best = away, a = i, b = j;
  if (a < 0) return -1;
  for (int i = 0; i < count; ++i)
    if (i != a && i != b && (third < 0 || pt[i] > pt[third])) third = i;
  return std::sqrt(2 * pt[third] * met * (1 - std::cos(phi[third] - met_phi)));
}

std::vector<ROOT::RDF::RResultPtr<TH1D>> booked(ROOT::RDataFrame &events, int query) {
  const Names charged{"pt", "eta", "phi", "mass", "charge"};
  if (query == 5)
    return {events.Filter([](int n) { return n >= 2; }, {"nMuon"})
                .Filter(has_pair, of({"Muon"}, charged))
                .Histo1D<float>({"met", "", 100, 0, 200}, "MET_pt")};
  if (query == 6) {
    using Best = const std::array<double, 2> &;
    auto found =
        events.Filter([](int n) { return n >= 3; }, {"nJet"})
            .Define("best", trijet, of({"Jet"}, {"pt", "eta", "phi", "mass", "btagDeepFlavB"}))
            .Define("pt", [](Best best) { return best[0]; }, {"best"})
            .Define("tag", [](Best best) { return best[1]; }, {"best"});
    return {found.Histo1D<double>({"pt", "", 100, 0, 200}, "pt"),
            found.Histo1D<double>({"tag", "", 100, 0, 1}, "tag")};
  }
  if (query == 7)
    return {events.Define("sum", sum_pt, of({"Jet", "Electron", "Muon"}, {"pt", "eta", "phi"}))
                .Histo1D<float>({"sum", "", 100, 0, 1000}, "sum")};
  return {events.Filter([](int e, int m) { return e + m >= 3; }, {"nElectron", "nMuon"})
              .Define("mt", transverse_mass,
                      of({"Electron", "Muon"}, charged, {"MET_pt", "MET_phi"}))
              .Filter([](double mt) { return mt >= 0; }, {"mt"})
              .Histo1D<double>({"mt", "", 100, 0, 200}, "mt")};
}

int main(int, char **arguments) {
  for (std::string request; std::getline(std::cin, request); std::cout << std::endl) {
    if (request == "fill") {
      ROOT::RDataFrame events("Events", arguments[1]);
      for (auto &histogram : booked(events, std::stoi(arguments[2])))
        for (int bin = 0; bin < 102; ++bin)
          std::cout << std::setprecision(17) << histogram->GetBinContent(bin) << ' ';
    }
#ifdef __GLIBC__
    if (request == "trim") malloc_trim(0);
#endif
  }
}
